"""What `fv freeze` leaves beside a checkpoint, so that training can find the donor again."""

import os

from ..files import read_json
from ..formats.types import StrPath
from ..location import LocalPath, Location, locate

RECORD_FILE = "freeze.json"


def lasting_name(source: StrPath) -> str:
    place = locate(source)
    return str(place.path.absolute()) if isinstance(place, LocalPath) else os.fspath(source)


def recorded_donor(folder: Location | None) -> str | None:
    if folder is None or not (folder / RECORD_FILE).is_file():
        return None
    donor = read_json((folder / RECORD_FILE).fetch()).get("donor")
    return donor if isinstance(donor, str) else None
