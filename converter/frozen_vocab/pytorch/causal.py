"""Any checkpoint as transformers' own causal model of its family, with our layers at both ends."""

import os
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from ..checkpoint.load import Hints, load_checkpoint
from ..checkpoint.model import Checkpoint
from ..checkpoint.save import save_checkpoint
from ..errors import FrozenVocabError, listed
from ..formats.types import StrPath
from .model import LanguageModel, load_model, trained_checkpoint

# from_pretrained's options that ask for something other than what we return.
_UNSUPPORTED = ("quantization_config", "state_dict", "output_loading_info", "variant", "gguf_file")


class _Scaled(nn.Embedding):
    scale = 1.0

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return super().forward(tokens) * self.scale


class _CodeInput(nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.input_map, self.codes = model.input_map, nn.Buffer(model.codes, persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.input_map(self.codes[tokens])


class _CodeHead(nn.Module):
    def __init__(self, model: LanguageModel) -> None:
        super().__init__()
        self.output_map, self.prior, self.codes = (
            model.output_map,
            model.prior,
            nn.Buffer(model.codes, persistent=False),
        )

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(self.output_map(hidden) * self.codes.shape[1] ** -0.5, self.codes, self.prior)


def load(
    source: StrPath,
    *,
    arm: str | None = None,
    config: StrPath | None = None,
    tokenizer: StrPath | None = None,
    codes: StrPath | None = None,
    prior: StrPath | None = None,
) -> "transformers.PreTrainedModel":
    """Opens whatever `fv-convert` reads, as a model that can `generate`. The arguments are `fv-convert`'s."""
    checkpoint = load_checkpoint(source, Hints(arm, config, tokenizer, codes, prior))
    return _causal(load_model(checkpoint), checkpoint)


def from_pretrained(source: StrPath, **options: Any) -> "transformers.PreTrainedModel":
    placement = options.get("device_map")
    if refused := [name for name in _UNSUPPORTED if options.get(name)] + ["device_map"] * isinstance(placement, dict):
        raise FrozenVocabError(f"A model with frozen codes cannot be loaded with {listed(refused)}.")
    revision, folder = options.get("revision"), options.get("subfolder") or ""
    is_local = os.path.isdir(source)  # noqa: PTH112 (a Hub id is no path)
    model: Any = load(
        Path(source, folder) if is_local else f"hf://{source}{f'@{revision}' if revision else ''}/{folder}"
    )
    if (dtype := options.get("dtype") or options.get("torch_dtype") or "auto") != "auto":
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    return model.to(torch.accelerator.current_accelerator(check_available=True) if placement == "auto" else placement)


def _causal(model: LanguageModel, checkpoint: Checkpoint) -> Any:
    config = model.body.config
    config.tie_word_embeddings = False
    with torch.device("meta"):
        causal: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config)  # type: ignore[operator]
    causal.model = model.body
    if model.design.has_codes:
        causal.model.embed_tokens, causal.lm_head = _CodeInput(model), _CodeHead(model)
    else:
        causal.model.embed_tokens = _Scaled(model.embed_tokens.num_embeddings, config.hidden_size, device="meta")
        causal.model.embed_tokens.weight, causal.model.embed_tokens.scale = model.embed_tokens.weight, model.input_scale
        causal.lm_head.weight = (model.lm_head or model.embed_tokens).weight
    causal.vocab_size = config.vocab_size = checkpoint.vocabulary_size
    causal.generation_config.eos_token_id = config.eos_token_id = list(checkpoint.config.eos_ids) or None

    def save_pretrained(folder: StrPath, **_: Any) -> None:
        """transformers' own would write a folder that it later loads as another model."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        save_checkpoint(trained_checkpoint(model, checkpoint), Path(folder))

    causal.save_pretrained = save_pretrained
    causal.requires_grad_(True)
    if model.design.has_codes:
        model.prior.requires_grad_(model.design.is_ternary)
    return causal.eval()
