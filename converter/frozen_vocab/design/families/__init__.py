"""One file for each family, which names it FAMILY. Nothing else lists them."""

import importlib
import pkgutil

from ..family import Family

FAMILIES: dict[str, Family] = {
    found.name: importlib.import_module(f".{found.name}", __name__).FAMILY for found in pkgutil.iter_modules(__path__)
}
