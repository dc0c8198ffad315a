"""transformers' `bitnet` quantization_config, which makes any family's body ternary."""

from dataclasses import asdict, dataclass
from typing import Any

from .settings import Settings

_OUTSIDE_THE_BODY = ("lm_head", "embed_tokens", "model.embed_tokens")


@dataclass(frozen=True)
class Quantization:
    linear_class: str = "bitlinear"
    quantization_mode: str = "offline"

    @property
    def rounds_as_it_runs(self) -> bool:
        return self.quantization_mode == "online"

    @property
    def divides_by_scale(self) -> bool:
        return self.linear_class == "bitlinear"

    def to_json(self) -> dict[str, Any]:
        return {"quant_method": "bitnet", **asdict(self)}


def read_quantization(config: Settings) -> Quantization | None:
    if not config.get("quantization_config"):
        return None
    options = config.section("quantization_config")
    if options.get("quant_method") != "bitnet":
        options.refuse(f"only the quant_method bitnet converts, not {options.get('quant_method')}. Use float weights")
    options.require("linear_class", "bitlinear", "autobitlinear")
    options.require("quantization_mode", "offline", "online")
    # With a norm weight of its own, no matmul could share its rounded input with another, as the fused ones do.
    options.require("use_rms_norm", False)
    # transformers spares the head by default, but not when it is given a list without it.
    kept = options.get("modules_to_not_convert", ["lm_head"])
    if not isinstance(kept, list) or "lm_head" not in kept or any(name not in _OUTSIDE_THE_BODY for name in kept):
        options.refuse(f"modules_to_not_convert must name lm_head and nothing in the layers, not {kept!r}")
    return Quantization(options.get("linear_class", "bitlinear"), options.get("quantization_mode", "offline"))
