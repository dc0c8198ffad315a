"""A source's logits, from transformers' own model. Arms B and C add what docs/format.md gives as their arithmetic."""

import contextlib
import inspect
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.functional import linear, rms_norm

from ..errors import FrozenVocabError, listed
from ..location import Location
from .source import arrays_in, asking_transformers, json_in, pretrained

# Gemma 3 270M, where it differs from transformers' defaults. The paper's checkpoints come with no config.
_PAPER = {"hidden_size": 640, "intermediate_size": 2048, "num_hidden_layers": 18, "sliding_window": 512}
_PAPER |= {"num_attention_heads": 4, "num_key_value_heads": 1, "max_position_embeddings": 1024}
_WRAPPERS = re.compile(r"^((_orig_mod|module|model|body|language_model)\.)+|(?<=\.)(_orig_mod|module)\.")
_ROWS = 128  # of logits, held at a time


class ReferenceModel:
    """`weight_files` serve where transformers finds no whole model itself. A table or prior may be among `others`."""

    model: Any
    prior: torch.Tensor | None = None

    def __init__(
        self,
        source: Location,
        config_file: Location,
        arm: str | None,
        weight_files: Sequence[Path],
        others: Sequence[Path],
    ) -> None:
        with asking_transformers(str(source)), torch.random.fork_rng(devices=[]):
            config = _config(json_in(config_file))
            self.model = None if arm in ("B", "C") or source.is_file() else _from_folder(source, config)
            if self.model is None:
                stored = (entry for path in weight_files if path.suffix != ".json" for entry in arrays_in(path).items())
                tensors = {_WRAPPERS.sub("", name): value for name, value in stored}
                if "inp.weight" in tensors:
                    self._take_codes(tensors, [array for path in others for array in arrays_in(path).values()])
                self.model = _from_tensors(tensors, config.get_text_config(), config)
        # With a quantisation config, transformers leaves the other weights in the type that they were saved in.
        for tensor in (*self.model.requires_grad_(False).parameters(), *self.model.buffers()):
            if tensor.is_floating_point():
                tensor.data = tensor.data.float()
        if arm == "C":
            for layer in self.model.model.layers.modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.weight.copy_(_ternary(layer.weight))
                    layer.register_forward_pre_hook(lambda _, inputs: _eight_bit(inputs[0]))

    def _take_codes(self, tensors: dict[str, torch.Tensor], others: list[torch.Tensor]) -> None:
        self.input_map, self.output_map = tensors.pop("inp.weight").float(), tensors.pop("out.weight").float()
        bits = self.input_map.shape[1]
        table = tensors.get("table", next((array for array in others if _is_table(array, bits)), None))
        assert table is not None
        if table.shape[1] < bits:
            table = (table[:, :, None] >> torch.arange(7, -1, -1, dtype=torch.uint8) & 1).flatten(1)
        self.codes = torch.where(table.float() > 0, 1.0, -1.0)
        vectors = [array.double() for array in others if array.shape == self.codes.shape[:1]]
        counts = [vector for vector in vectors if (vector >= 0).all() and (vector % 1 == 0).all() and vector.any()]
        priors = [vector for vector in vectors if not any(vector is count for count in counts)]
        priors += [((count + 1) / (count + 1).sum()).log() for count in counts]
        self.prior = (priors[0] if priors else tensors["seal"]).float()
        # The body alone runs, but transformers wants a model with both ends.
        tensors["embed_tokens.weight"] = tensors["lm_head.weight"] = torch.zeros(1, len(self.input_map))

    def logits(self, ids: Sequence[int]) -> Iterator[torch.Tensor]:
        """For some positions at a time."""
        # transformers 5 renames this argument midway, and swallows a name that it does not know.
        name = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"
        cached = {name: transformers.DynamicCache(), "use_cache": True}
        for part in torch.tensor([ids]).split(_ROWS, dim=1):
            with torch.compiler.set_stance("force_eager"):  # BitNet's layers would be compiled
                if self.prior is None:
                    logits = self.model(part, **cached).logits[0]
                else:
                    inputs = linear(self.codes[part], self.input_map)
                    hidden = self.model.model(inputs_embeds=inputs, **cached)
                    queries = linear(hidden.last_hidden_state[0], self.output_map) / self.codes.shape[1] ** 0.5
                    logits = linear(queries, self.codes, self.prior)
            yield logits


def _config(content: dict[str, Any]) -> Any:
    if not content.keys() & {"model_type", "hidden_size", "text_config"}:
        content = dict(_PAPER)
    content["model_type"] = content.get("body_model_type") or content.get("model_type", "gemma3_text")
    kind = transformers.CONFIG_MAPPING[content["model_type"]]
    # transformers wants the heads to divide the width, which it never relies on where they have a size of their own.
    heads = content.get("num_attention_heads")
    if not (heads and content.get("head_dim") and content.get("num_key_value_heads")):
        return kind.from_dict(content)
    config = kind.from_dict(content | {"num_attention_heads": 1})
    config.num_attention_heads = heads
    return config


def _from_folder(folder: Location, config: Any) -> Any:
    with contextlib.suppress(OSError):  # there is no file under one of its names
        options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
        model, report = pretrained(transformers.AutoModelForCausalLM, folder, **options)
        return None if report["missing_keys"] else model
    return None


def _from_tensors(tensors: dict[str, torch.Tensor], text: Any, whole: Any) -> Any:
    embedding = tensors.setdefault("embed_tokens.weight", tensors.get("lm_head.weight", torch.empty(0)))
    if whole.tie_word_embeddings:
        tensors.setdefault("lm_head.weight", embedding)
    text.vocab_size, text.pad_token_id, text.tie_word_embeddings = len(embedding), None, False
    named = {name if name == "lm_head.weight" else f"model.{name}": value for name, value in tensors.items()}
    kind: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(text)]
    model, report = kind.from_pretrained(
        None, config=text, state_dict=named, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"]:
        raise FrozenVocabError(f"transformers finds no {listed(sorted(report['missing_keys']))} in the source.")
    return model


def _is_table(array: torch.Tensor, bits: int) -> bool:
    if array.dtype == torch.uint8 and array.shape[1:] == (bits // 8,):
        return True
    return array.shape[1:] == (bits,) and (array.dtype == torch.bool or bool((array.float().abs() == 1).all()))


def _ternary(weight: torch.Tensor) -> torch.Tensor:
    sizes = weight.abs()
    if ((sizes == 0) | (sizes == sizes.max())).all():  # it was saved rounded
        return weight
    scale = sizes.mean().clamp(min=1e-5)
    return (weight / scale).round().clamp(-1, 1) * scale


def _eight_bit(x: torch.Tensor) -> torch.Tensor:
    normed = rms_norm(x, x.shape[-1:], eps=1e-6)
    step = normed.abs().amax(-1, keepdim=True).clamp(min=1e-5) / 127
    return (normed / step).round() * step
