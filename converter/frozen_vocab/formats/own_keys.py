"""What a GGUF's keys say of our tensor types, in any version of the format."""

from collections.abc import Mapping
from typing import Any

from ..errors import FrozenVocabError
from .types import FORMAT_VERSION, PREFIX

_PAPERS, _ANY_FAMILY = "frozen-gemma3", "fv-model"  # the architectures of version 1


def own_keys(metadata: Mapping[str, Any], where: object) -> dict[str, Any]:
    """Without their prefix, and with the family. They are empty for an ordinary file."""
    architecture = str(metadata.get("general.architecture"))
    prefix, version = (architecture, 1) if architecture in (_PAPERS, _ANY_FAMILY) else (PREFIX, FORMAT_VERSION)
    keys = {key.partition(".")[2]: value for key, value in metadata.items() if key.startswith(f"{prefix}.")}
    if prefix == PREFIX and "format_version" not in keys:
        return {}
    if keys.get("format_version") != version:
        raise FrozenVocabError(
            f"{where} has format version {keys.get('format_version')}, and this release reads {version}. "
            "Upgrade frozen-vocab."
        )
    if architecture != _PAPERS:
        return {"family": architecture} | keys
    if keys.get("arm") not in ("B", "C"):
        raise FrozenVocabError(f"{where} names the unknown arm {keys.get('arm')!r}.")
    return keys | {"family": "gemma3"} | ({"ternary_input_norm": True} if keys["arm"] == "C" else {})
