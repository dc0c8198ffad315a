"""A model's kind of body and of vocabulary. An arm is the paper's name for one pair of them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Design:
    body: Literal["float", "ternary"]
    vocabulary: Literal["learned", "codes"]
    input_norm: bool = False  # each ternary matmul norms its input first, with no weight

    @property
    def is_ternary(self) -> bool:
        return self.body == "ternary"

    @property
    def has_codes(self) -> bool:
        return self.vocabulary == "codes"

    @property
    def arm(self) -> str | None:
        return next((name for name, design in ARMS.items() if design == self), None)

    def __str__(self) -> str:
        vocabulary = "frozen codes" if self.has_codes else "a learned vocabulary"
        return f"arm {self.arm}" if self.arm else f"a {self.body} body with {vocabulary}"


ARMS = {
    "A": Design("float", "learned"),
    "B": Design("float", "codes"),
    "C": Design("ternary", "codes", input_norm=True),
}
