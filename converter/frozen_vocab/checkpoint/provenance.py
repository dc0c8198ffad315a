"""A checkpoint's name, licence and origin, where they are known."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from ..location import HubPath, Location
from ..progress import log


@dataclass(frozen=True)
class Provenance:
    name: str
    license: str | None = None
    url: str | None = None


def read_provenance(weights: Location, config: dict[str, Any]) -> Provenance:
    folder, stem = weights.parent, PurePath(weights.name).name.split(".")[0]
    name = folder.name if stem in ("model", "pytorch_model") else stem
    url, card = config.get("source_url"), folder / "README.md"
    if isinstance(weights, HubPath):
        name = " ".join([weights.repository.split("/")[1], *weights.path.parent.parts])
        url = f"https://huggingface.co/{weights.repository}"
        for _ in weights.path.parent.parts:
            card = card if card.is_file() else card.parent.parent / "README.md"
    license_name = _license_in(card) or config.get("license")
    return Provenance(
        name or "model",
        str(license_name) if license_name else None,
        str(url) if url else None,
    )


def _license_in(card: Location) -> object:
    if not card.is_file():
        return None
    from huggingface_hub import metadata_load

    try:
        metadata = metadata_load(card.fetch()) or {}
    except Exception:  # an unreadable model card is no reason to refuse the model
        log.warning("The licence in %s could not be read, and is left out.", card)
        return None
    license_name = metadata.get("license_name") or metadata.get("license")
    return ", ".join(map(str, license_name)) if isinstance(license_name, list) else license_name
