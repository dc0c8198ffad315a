"""Seeded random checkpoints. They measure speed and agreement, never quality."""

import functools
import zlib

import numpy as np
from gguf import TokenType

from ..checkpoint.model import EMBEDDING, INPUT_MAP, OUTPUT_MAP, SCALE_SUFFIX, Checkpoint
from ..checkpoint.provenance import Provenance
from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import Tensor
from ..checkpoint.ternary import PACKED_ROWS
from ..design.config import BodyConfig
from ..design.design import Design
from ..design.paper import PAPER_BITS, PAPER_VOCABULARY
from ..formats.types import Array
from ..tokenizer.vocabulary import BYTE_TOKENS, SENTENCEPIECE, SPACE, Vocabulary

_LOGIT_SPREAD = 3.0
_GEMMA_ADDED_TOKENS = 6400


@functools.cache
def seeded_vocabulary(size: int) -> Vocabulary:
    """Random words. At Gemma 3's size it has as many bytes and added tokens, so that loading costs the same."""
    added = [f"<unused{i}>" for i in range(size * _GEMMA_ADDED_TOKENS // PAPER_VOCABULARY)]
    fixed = ["<pad>", "<eos>", "<bos>", "<unk>", *added, *sorted(BYTE_TOKENS)]
    types: list[int] = [*[TokenType.CONTROL] * 3, TokenType.UNKNOWN, *[TokenType.USER_DEFINED] * len(added)]
    types += [TokenType.BYTE] * len(BYTE_TOKENS)
    tokens = dict.fromkeys([*fixed, SPACE])
    random = np.random.default_rng(0)
    letters = random.integers(ord("a"), ord("z") + 1, 4 * size + 20, np.uint8).tobytes().decode()
    for at, length in enumerate(random.geometric(0.205, 4 * size).tolist()):
        if len(tokens) >= size:
            break
        tokens[SPACE * (at % 2) + letters[at : at + min(length, 20)]] = None
    return Vocabulary(
        source="the seeded vocabulary",
        algorithm=SENTENCEPIECE,
        tokens=list(tokens),
        types=types + [TokenType.NORMAL] * (size - len(types)),
        scores=[-float(rank) for rank in range(size)],
        bos=2,
        eos_ids=(1,),
        add_bos=True,
    )


def _normal(name: str, shape: tuple[int, ...], spread: float) -> Tensor:
    def rows(start: int, stop: int) -> Array:
        random = np.random.default_rng([zlib.crc32(name.encode()), start])
        return random.standard_normal((stop - start, *shape[1:]), np.float32) * np.float32(spread)

    return Tensor(name, "a seeded model", shape, "float32", rows)


def _packed_signs(name: str, rows: int, columns: int) -> Tensor:
    every_byte = np.arange(256, dtype=np.uint8)
    valid = every_byte[every_byte & every_byte >> 1 & 0x55 == 0]  # with no digit 3

    def read(start: int, stop: int) -> Array:
        return np.random.default_rng([zlib.crc32(name.encode()), start]).choice(valid, (stop - start, columns))

    return Tensor(name, "a seeded model", (rows // PACKED_ROWS, columns), "uint8", read)


def seeded_checkpoint(design: Design, config: BodyConfig, tokens: int) -> Checkpoint:
    head_spread, bits = _LOGIT_SPREAD / config.width**0.5, PAPER_BITS
    weights = {}
    for name, shape in config.body_shapes().items():
        if len(shape) == 1:
            weights[name] = Tensor.of(_normal(name, shape, 0.1).array() + (1 - config.family.norm_weight_offset), name)
        elif config.quantization:
            weights[name] = _packed_signs(name, *shape)
            weights[name + SCALE_SUFFIX] = Tensor.of(np.array([shape[1] ** 0.5], np.float32), name)
        else:
            weights[name] = _normal(name, shape, shape[1] ** -0.5)
    provenance = Provenance(f"seeded random {design.arm or config.family.title}")
    checkpoint = Checkpoint(design, config, weights, lambda: seeded_vocabulary(tokens), provenance)
    if design.has_codes:
        weights[INPUT_MAP] = _normal(INPUT_MAP, (config.width, bits), bits**-0.5)
        weights[OUTPUT_MAP] = _normal(OUTPUT_MAP, (bits, config.width), head_spread)
        random = np.random.default_rng(0)
        checkpoint.table = CodeTable(random.integers(0, 256, (tokens, bits // 8), np.uint8))
        checkpoint.prior = random.normal(-np.log(tokens), 1, tokens).astype(np.float32)
    else:
        weights[EMBEDDING] = _normal(EMBEDDING, (tokens, config.width), head_spread)
    return checkpoint
