"""Finds sign codes whose rows of a map add up to given targets."""

from collections.abc import Callable

import numpy as np
import torch

from ..formats.types import Array

_BLOCK = 64  # bits whose effect on the others is applied in one matmul


def feedback_of(inverse_hessian: torch.Tensor) -> torch.Tensor:
    """How much of each value's rounding error each later value should take up."""
    root = torch.linalg.cholesky(inverse_hessian)
    return (root / root.diagonal()).float()


def round_with_feedback(
    values: torch.Tensor, feedback: torch.Tensor, nearest: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    """In place, a row at a time, while the later rows make up for each error."""
    errors = torch.empty_like(values)
    for start in range(0, len(values), _BLOCK):
        block = slice(start, start + _BLOCK)
        values[block].addmm_(feedback[block, :start], errors[:start], alpha=-1)
        for row in range(len(values))[block]:
            wanted = torch.addmv(values[row], errors[start:row].T, feedback[row, start:row], alpha=-1)
            values[row] = nearest(wanted)
            torch.sub(wanted, values[row], out=errors[row])
    return values


class CodeSearch:
    """Lowers |code @ map - target|. Codes are [bits, tokens] here, so that one bit of every token is contiguous."""

    def __init__(self, code_map: torch.Tensor, noise: float) -> None:
        """`noise` is the error to expect in one coordinate."""
        self.map, self.gram = code_map, code_map @ code_map.T
        least = 1e-5 * float(self.gram.diagonal().max()) + 1e-30  # above the rounding of the matmul
        inverse = torch.linalg.inv(self.gram.double() + max(noise, least) * torch.eye(len(code_map)))
        self.relaxed = (inverse @ code_map.double()).float()
        self.feedback = feedback_of(inverse)

    def first_guess(self, targets: torch.Tensor) -> torch.Tensor:
        """The best real-valued code, rounded."""
        return round_with_feedback(self.relaxed @ targets.T, self.feedback, lambda x: torch.copysign(torch.ones(()), x))

    def improve(self, codes: torch.Tensor, targets: torch.Tensor, sweeps: int) -> torch.Tensor:
        """Gives each bit in turn the sign that the others leave best, in place."""
        overlaps, others = self.map @ targets.T, self.gram - torch.diag(self.gram.diagonal())
        for start in [*range(0, len(codes), _BLOCK)] * sweeps:
            block = slice(start, start + _BLOCK)
            own, inner = codes[block], others[block, block]
            pulls = torch.addmm(overlaps[block], others[block], codes, alpha=-1).addmm_(inner, own)
            for bit in range(len(own)):
                torch.copysign(torch.ones(()), torch.addmv(pulls[bit], own.T, inner[bit], alpha=-1), out=own[bit])
        return codes

    def errors(self, codes: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return (codes.T @ self.map - targets).square().sum(1)


def with_constant(codes: torch.Tensor) -> torch.Tensor:
    """The last bit of a fitted code is always +1."""
    return torch.nn.functional.pad(codes, (0, 0, 0, 1), value=1.0)


def pack_codes(codes: torch.Tensor) -> Array:
    return np.packbits((with_constant(codes) > 0).T.contiguous().numpy(), axis=1)
