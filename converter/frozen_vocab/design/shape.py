"""The numbers that describe a body, whatever its family."""

from dataclasses import dataclass

from .quantization import Quantization
from .rope import RopeScaling


@dataclass(frozen=True)
class BodyShape:
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_size: int
    windowed: tuple[bool, ...]  # for each layer
    window: int
    context: int
    query_scalar: float
    rope_base: float = 1e6
    local_rope_base: float = 1e4  # of the windowed layers
    norm_eps: float = 1e-6
    tied: bool = True
    eos_ids: tuple[int, ...] = ()
    rope_scaling: RopeScaling | None = None
    local_rope_scaling: RopeScaling | None = None
    quantization: Quantization | None = None

    @property
    def layers(self) -> int:
        return len(self.windowed)

    @property
    def query_size(self) -> int:
        return self.heads * self.head_size

    def matrix_shapes(self) -> dict[str, tuple[int, int]]:
        kv_size = self.kv_heads * self.head_size
        return {
            "self_attn.q_proj": (self.query_size, self.width),
            "self_attn.k_proj": (kv_size, self.width),
            "self_attn.v_proj": (kv_size, self.width),
            "self_attn.o_proj": (self.width, self.query_size),
            "mlp.gate_proj": (self.feed_forward, self.width),
            "mlp.up_proj": (self.feed_forward, self.width),
            "mlp.down_proj": (self.width, self.feed_forward),
        }

    def matrix_names(self) -> list[str]:
        return [f"layers.{layer}.{name}.weight" for layer in range(self.layers) for name in self.matrix_shapes()]
