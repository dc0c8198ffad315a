"""Tensors under plain names, each of which must be taken exactly once."""

import re

from ..errors import FrozenVocabError, listed
from ..location import Location
from .model import RELEASE_NAMES
from .readers import Contents
from .tensor import Tensor


class Unclaimed:
    """Names lose what compiling, data parallelism and wrapper modules add. Saved RoPE buffers are dropped."""

    def __init__(self, contents: Contents, file: Location) -> None:
        self.file = file
        self.tensors: dict[str, Tensor] = {}
        ours = {theirs: name for name, theirs in RELEASE_NAMES.items()}
        for stored, tensor in contents.tensors.items():
            name = ".".join(part for part in stored.split(".") if part not in ("_orig_mod", "module"))
            name = re.sub(r"^((model|body|language_model)\.)+", "", name)
            name = ours.get(name, name)
            if name in self.tensors:
                raise FrozenVocabError(f"{tensor} and {self.tensors[name].name} are the same weight. Keep one of them.")
            if not re.search(r"rotary_emb\w*\.\w*(inv_freq|cos_cached|sin_cached)$", name):
                self.tensors[name] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self.tensors

    def drop(self, prefixes: tuple[str, ...]) -> list[Tensor]:
        return [self.tensors.pop(name) for name in list(self.tensors) if name.startswith(prefixes)]

    def take(self, name: str, shape: tuple[int | None, ...], packed: bool = False) -> Tensor:
        """A length of None may be any. The tensor must hold floats, or bytes if `packed`."""
        if name not in self.tensors:
            stem = name.removesuffix("weight")
            near = [tensor.name for other, tensor in self.tensors.items() if other.startswith(stem)]
            raise FrozenVocabError(
                f"{self.file} lacks the tensor {RELEASE_NAMES.get(name, name)}. "
                + (
                    f"It has {listed(near)}: merge any adapter and undo any quantisation."
                    if near
                    else "Check that the checkpoint is whole and that the config is its own."
                )
            )
        tensor = self.tensors.pop(name)
        if packed and tensor.dtype != "uint8":
            raise FrozenVocabError(
                f"{tensor} is {tensor.dtype}, where its config calls for packed uint8. "
                'For master weights, set linear_class to "autobitlinear" and quantization_mode to "online".'
            )
        if not packed and not tensor.is_float:
            raise FrozenVocabError(
                f"{tensor} is {tensor.dtype}. Undo any quantisation; save as f32, f16 or bf16. "
                "Packed ternary weights need the config's own quantization_config."
            )
        if len(tensor.shape) != len(shape) or any(
            not found or wanted not in (None, found) for wanted, found in zip(shape, tensor.shape, strict=True)
        ):
            raise FrozenVocabError(
                f"{tensor} has shape {list(tensor.shape)}, where the model needs "
                f"[{', '.join(str(size or 'any') for size in shape)}]. Check that the config and table are its own."
            )
        return tensor
