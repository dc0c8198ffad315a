"""Teaches transformers' Auto classes the folders of arms B and C. It is imported as soon as they are."""

from typing import Any

from transformers.configuration_utils import PreTrainedConfig

from ..design.config import OUR_MODEL_TYPE


class FrozenVocabConfig(PreTrainedConfig):
    """It only routes a folder to our loader, which reads the config itself."""

    model_type = OUR_MODEL_TYPE

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        # Not before: the model classes are slow to import, and may be what is importing this module.
        from transformers import AutoModelForCausalLM

        AutoModelForCausalLM.register(cls, _Loader, exist_ok=True)
        return (cls(), kwargs) if kwargs.pop("return_unused_kwargs", False) else cls()


class _Loader:
    config_class = FrozenVocabConfig

    @staticmethod
    def from_pretrained(source: Any, **options: Any) -> Any:
        from .causal import from_pretrained

        return from_pretrained(source, **options)


def register(configuration_auto: Any) -> None:
    configuration_auto.AutoConfig.register(OUR_MODEL_TYPE, FrozenVocabConfig, exist_ok=True)
