"""A PEFT adapter, such as a LoRA, and the model that it was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import FrozenVocabError
from ..files import read_json
from ..formats.types import StrPath
from ..location import Location, locate
from ..progress import log
from .staging import folder_of, link, stage, stage_description

CONFIG = "adapter_config.json"
_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


def is_adapter(source: Location) -> bool:
    """Another weight file beside an adapter is a base model."""
    return (folder_of(source) / CONFIG).is_file() and (not source.is_file() or source.name.startswith("adapter_model"))


@dataclass(frozen=True)
class Adapter:
    folder: Location
    config: dict[str, Any]
    base: Location

    @staticmethod
    def at(source: Location, base: StrPath | None = None) -> "Adapter":
        folder = folder_of(source)
        config = read_json((folder / CONFIG).fetch())
        if base:
            return Adapter(folder, config, locate(base))
        if not (named := config.get("base_model_name_or_path")):
            raise FrozenVocabError(f"{folder} holds an adapter that names no base model. Pass that as --base.")
        try:
            return Adapter(folder, config, locate(str(named)))
        except FrozenVocabError as error:
            raise FrozenVocabError(f"{folder} holds an adapter. Pass its base model as --base. {error}") from error

    def stage(self, into: Path) -> Path:
        name = next((name for name in _WEIGHTS if (self.folder / name).is_file()), None)
        if name is None:
            raise FrozenVocabError(f"{self.folder} holds an adapter's config, and no {_WEIGHTS[0]}.")
        link(self.folder / name, into / name)
        link(self.folder / CONFIG, into / CONFIG)
        return into

    def write_merged(self, scratch: Path) -> Path:
        """As a checkpoint. The adapter's own tokenizer, if it has one, comes before the base's."""
        import peft

        from ..reference.source import asking_transformers, model_in

        log.info("Merging %s into %s", self.folder, self.base)
        with asking_transformers(f"{self.folder} onto {self.base}"):
            base = model_in(stage(self.base, scratch / "base"), "auto")
            model = peft.PeftModel.from_pretrained(base, self.stage(scratch / "adapter"))
            model.merge_and_unload(safe_merge=True).save_pretrained(merged := scratch / "merged")
        stage_description(self.folder, merged)
        return stage_description(self.base, merged)
