"""Every design in PyTorch, on transformers' own layers. This one model trains and evaluates."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel

from ..checkpoint.model import HEAD, SCALE_SUFFIX, Checkpoint
from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import Tensor
from ..checkpoint.ternary import MIN_SCALE, rounded_scale
from ..design.config import BodyConfig
from ..design.design import Design
from ..design.quantization import Quantization
from ..formats.frozen_types import signs
from ..formats.types import Array
from .loss import summed_cross_entropy, summed_divergence

_INITIAL_SPREAD = 0.02


class TernaryLinear(nn.Module):
    """Takes over a linear layer's weight. Gradients pass straight through both roundings."""

    def __init__(self, weight: torch.Tensor, input_norm: bool) -> None:
        super().__init__()
        self.weight, self.input_norm = weight, input_norm

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, dtype = self.weight.float(), x.dtype
        x = nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6) if self.input_norm else x.float()
        with torch.no_grad():
            step = x.abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
            inputs = (x / step).round() * step
            scale = weight.abs().mean().clamp(min=MIN_SCALE)
            weights = (weight / scale).round().clamp(-1, 1) * scale
        return nn.functional.linear(inputs + (x - x.detach()), weights + (weight - weight.detach())).to(dtype)


class LanguageModel(nn.Module):
    codes: torch.Tensor
    prior: torch.Tensor

    def __init__(
        self,
        design: Design,
        config: BodyConfig,
        tokens: int,
        table: CodeTable | None = None,
        prior: Array | None = None,
    ) -> None:
        super().__init__()
        self.design, self.config = design, config
        self.input_scale = config.width**0.5 if config.family.scales_embedding else 1.0  # of a learned embedding
        # The body is made first and without an embedding, so that one seed starts it alike in every arm.
        no_tokens: dict[str, Any] = {"vocab_size": 1, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
        # transformers checks that the heads divide the width, which a head size of their own makes needless.
        floats = replace(config, quantization=None).to_json()
        settings = AutoConfig.for_model(**floats | no_tokens | dict[str, Any](num_attention_heads=1))
        settings.num_attention_heads = config.heads
        self.body = AutoModel.from_config(settings)
        del self.body.embed_tokens
        for name in config.matrix_names() if design.is_ternary else ():
            layer = TernaryLinear(self.body.get_parameter(name), design.input_norm)
            self.body.set_submodule(name.removesuffix(".weight"), layer)
        if not design.has_codes:
            self.embed_tokens = nn.Embedding(tokens, config.width)
            nn.init.normal_(self.embed_tokens.weight, std=_INITIAL_SPREAD)
            self.lm_head = None if config.tied else nn.Linear(config.width, tokens, bias=False)
            return
        assert table is not None and prior is not None
        self.input_map = nn.Linear(table.bits, config.width, bias=False)
        self.output_map = nn.Linear(config.width, table.bits, bias=False)
        for each in (self.input_map, self.output_map):
            nn.init.normal_(each.weight, std=_INITIAL_SPREAD)
        self.register_buffer("codes", torch.from_numpy(signs(table.packed)).float(), persistent=False)
        self.prior = nn.Parameter(torch.tensor(prior), requires_grad=design.is_ternary)

    def hidden(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.design.has_codes:
            inputs = self.input_map(self.codes[tokens])
        else:
            inputs = self.embed_tokens(tokens) * self.input_scale
        return self.hidden_from(inputs)

    def hidden_from(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.body(inputs_embeds=inputs, use_cache=False).last_hidden_state

    @property
    def head_rows(self) -> torch.Tensor:
        return self.codes if self.design.has_codes else (self.lm_head or self.embed_tokens).weight

    def _head(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """The queries, a row for each token, and a bias."""
        if not self.design.has_codes:
            return hidden, self.head_rows, None
        return self.output_map(hidden) * self.codes.shape[1] ** -0.5, self.codes, self.prior

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(*self._head(hidden))

    def forward(self, rows: torch.Tensor, teacher: "LanguageModel | None" = None) -> torch.Tensor:
        """The summed loss of every token but each row's first; with a teacher, the KL from its predictions."""
        head = self._head(self.hidden(rows[:, :-1]).flatten(0, 1))
        if teacher is None:
            return summed_cross_entropy(*head, rows[:, 1:].flatten())
        with torch.no_grad():
            hidden = teacher.hidden(rows[:, :-1]).flatten(0, 1)
        return summed_divergence(*head, lambda some: teacher.logits(hidden[some]))

    def weights(self) -> dict[str, Any]:
        """Under a Checkpoint's names, also once `load` has put the input map inside the body."""
        own = {name.removeprefix("body."): value for name, value in self.named_parameters() if name != "prior"}
        return {name.replace("embed_tokens.input_map", "input_map"): value for name, value in own.items()}


def load_model(checkpoint: Checkpoint) -> LanguageModel:
    config = replace(checkpoint.config, tied=HEAD not in checkpoint.weights)
    design, table, prior = checkpoint.design, checkpoint.table, checkpoint.prior
    with torch.random.fork_rng(devices=[]):
        model = LanguageModel(design, config, checkpoint.vocabulary_size, table, prior).requires_grad_(False)
    fill_weights(model, checkpoint)
    return model.eval()


@torch.no_grad()
def fill_weights(model: LanguageModel, checkpoint: Checkpoint) -> None:
    """Those that both have. A float body takes a ternary matrix as it ran."""
    ternary = set(checkpoint.config.matrix_names() if checkpoint.design.is_ternary else ())
    for name, weight in model.weights().items():
        if name in ternary and not model.design.is_ternary:
            matrix = checkpoint.ternary_matrix(name)
            weight.copy_(torch.from_numpy(matrix.signs.array() * matrix.scale))
        elif name in ternary and not _is_master(checkpoint, name):
            weight.copy_(torch.from_numpy(_as_master(checkpoint, name)))
        elif name in checkpoint.weights:
            weight.copy_(torch.from_numpy(checkpoint.weights[name].array()))


def trained_checkpoint(model: LanguageModel, origin: Checkpoint) -> Checkpoint:
    """`origin` with the model's present weights."""
    weights = {name: Tensor.of(value.detach().float().cpu().numpy(), name) for name, value in model.weights().items()}
    prior = model.prior.detach().float().cpu().numpy() if model.design.has_codes else None
    master = Quantization("autobitlinear", "online") if origin.config.quantization else None
    return replace(origin, config=replace(origin.config, quantization=master), weights=weights, prior=prior)


def _is_master(checkpoint: Checkpoint, name: str) -> bool:
    if checkpoint.config.quantization:
        return name + SCALE_SUFFIX not in checkpoint.weights
    return rounded_scale(checkpoint.weights[name]) is None


def _as_master(checkpoint: Checkpoint, name: str) -> Array:
    """Floats that round to a matrix that was saved rounded: their mean magnitude is its scale."""
    matrix = checkpoint.ternary_matrix(name)
    weights = matrix.signs.array()
    return weights * (matrix.scale / (float(abs(weights).mean(dtype=float)) or 1))
