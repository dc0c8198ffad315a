"""The three arms in PyTorch, on transformers' own layers. This one model verifies, trains and evaluates."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn
from transformers import AutoConfig, AutoModel

from ..checkpoint.load import HEAD, Checkpoint
from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import MIN_TERNARY_SCALE
from ..design.config import BodyConfig
from ..formats.codes import signs
from ..formats.types import Array
from .loss import summed_cross_entropy

_INITIAL_SPREAD = 0.02


class TernaryLinear(nn.Linear):
    """Arm C's linear layer. Gradients pass straight through both roundings."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = nn.functional.rms_norm(x.float(), x.shape[-1:], eps=1e-6)
        with torch.no_grad():
            step = x.abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
            inputs = (x / step).round() * step
            scale = self.weight.abs().mean().clamp(min=MIN_TERNARY_SCALE)
            weights = (self.weight / scale).round().clamp(-1, 1) * scale
        return nn.functional.linear(inputs + (x - x.detach()), weights + (self.weight - self.weight.detach()))


class LanguageModel(nn.Module):
    codes: torch.Tensor
    prior: torch.Tensor

    def __init__(
        self, arm: str, config: BodyConfig, tokens: int, table: CodeTable | None = None, prior: Array | None = None
    ) -> None:
        super().__init__()
        self.arm, self.config = arm, config
        # The body is made first and without an embedding, so that one seed starts it alike in every arm.
        no_tokens: dict[str, Any] = {"vocab_size": 1, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
        # transformers checks that the heads divide the width, which a head size of their own makes needless.
        settings = AutoConfig.for_model(**config.to_json() | no_tokens | dict[str, Any](num_attention_heads=1))
        settings.num_attention_heads = config.heads
        self.body = AutoModel.from_config(settings)
        del self.body.embed_tokens
        if arm == "A":
            self.embed_tokens = nn.Embedding(tokens, config.width)
            nn.init.normal_(self.embed_tokens.weight, std=_INITIAL_SPREAD)
            self.lm_head = None if config.tied else nn.Linear(config.width, tokens, bias=False)
            return
        assert table is not None and prior is not None
        self.input_map = nn.Linear(table.bits, config.width, bias=False)
        self.output_map = nn.Linear(config.width, table.bits, bias=False)
        for layer in (self.input_map, self.output_map):
            nn.init.normal_(layer.weight, std=_INITIAL_SPREAD)
        self.register_buffer("codes", torch.from_numpy(signs(table.packed)).float(), persistent=False)
        self.prior = nn.Parameter(torch.tensor(prior), requires_grad=arm == "C")
        if arm == "C":
            for module in self.body.modules():
                if isinstance(module, nn.Linear):
                    module.__class__ = TernaryLinear

    def hidden(self, tokens: torch.Tensor) -> torch.Tensor:
        if self.arm == "A":
            inputs = self.embed_tokens(tokens) * (self.config.width**0.5 if self.config.family == "gemma3" else 1)
        else:
            inputs = self.input_map(self.codes[tokens])
        return self.body(inputs_embeds=inputs, use_cache=False).last_hidden_state

    def _head(self, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """The queries, a row for each token, and a bias."""
        if self.arm == "A":
            return hidden, (self.lm_head or self.embed_tokens).weight, None
        return self.output_map(hidden) * self.codes.shape[1] ** -0.5, self.codes, self.prior

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        return nn.functional.linear(*self._head(hidden))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """The summed loss of every token but each row's first."""
        return summed_cross_entropy(*self._head(self.hidden(rows[:, :-1]).flatten(0, 1)), rows[:, 1:].flatten())

    def weights(self) -> dict[str, Any]:
        """Under a Checkpoint's names."""
        return {name.removeprefix("body."): value for name, value in self.named_parameters() if name != "prior"}


def load_model(checkpoint: Checkpoint) -> LanguageModel:
    config = replace(checkpoint.config, tied=HEAD not in checkpoint.weights)
    with torch.random.fork_rng(devices=[]):
        model = LanguageModel(checkpoint.arm, config, checkpoint.vocabulary_size, checkpoint.table, checkpoint.prior)
    model.requires_grad_(False)
    ternary = set(config.matrix_names() if checkpoint.arm == "C" else ())
    for name, weight in model.weights().items():
        tensor = checkpoint.weights[name]
        weight.copy_(torch.from_numpy(tensor.array()))
        if name in ternary and tensor.rounded_scale() and weight.any():
            # Makes the mean magnitude `s` again, which rounding had shrunk by the share of zeros.
            weight *= weight.numel() / weight.count_nonzero()
    return model.eval()
