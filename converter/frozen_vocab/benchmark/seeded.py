"""Seeded random models at the paper's shape. They measure speed and agreement, never quality."""

import functools
import zlib
from pathlib import Path

import numpy as np
from gguf import TokenType

from ..building.source import cache_folder
from ..checkpoint.load import EMBEDDING, INPUT_MAP, OUTPUT_MAP, Checkpoint
from ..checkpoint.provenance import Provenance
from ..checkpoint.table import CodeTable
from ..checkpoint.tensor import Tensor
from ..design.config import PAPER, PAPER_BITS, PAPER_VOCABULARY, BodyConfig
from ..export.write import write_gguf
from ..formats.types import FORMAT_VERSION, Array
from ..progress import log
from ..runtime.tools import run_tool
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


def seeded_checkpoint(
    arm: str, config: BodyConfig = PAPER, tokens: int = PAPER_VOCABULARY, bits: int = PAPER_BITS
) -> Checkpoint:
    head_spread = _LOGIT_SPREAD / config.width**0.5
    weights = {
        name: _normal(name, shape, 0.1 if len(shape) == 1 else shape[1] ** -0.5)
        for name, shape in config.body_shapes().items()
    }
    checkpoint = Checkpoint(arm, config, weights, lambda: seeded_vocabulary(tokens), Provenance(f"seeded random {arm}"))
    if arm == "A":
        weights[EMBEDDING] = _normal(EMBEDDING, (tokens, config.width), head_spread)
    else:
        weights[INPUT_MAP] = _normal(INPUT_MAP, (config.width, bits), bits**-0.5)
        weights[OUTPUT_MAP] = _normal(OUTPUT_MAP, (bits, config.width), head_spread)
        random = np.random.default_rng(0)
        checkpoint.table = CodeTable(random.integers(0, 256, (tokens, bits // 8), np.uint8))
        checkpoint.prior = random.normal(-np.log(tokens), 1, tokens).astype(np.float32)
    return checkpoint


def seeded_models(tools: Path) -> list[Path]:
    """A at Q8_0 and Q4_0, B, and both kinds of C, kept in the cache."""
    folder = cache_folder() / f"seeded-{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{name}.gguf" for name in ("A-Q8_0", "A-Q4_0", "B-Q8_0", "C-2bit", "C-1.6bit")]
    for path in paths:
        if path.exists():
            continue
        log.info("Making the seeded random model %s", path.name)
        arm, kind = path.stem.split("-")
        if kind == "Q4_0":
            # --pure takes the embedding to four bits too, which is the fastest that stock gets.
            partial = path.with_suffix(".partial")
            run_tool([tools / "llama-quantize", "--pure", "--allow-requantize", paths[0], partial, kind])
            partial.replace(path)
        else:
            write_gguf(seeded_checkpoint(arm), path, ternary=kind if arm == "C" else "2bit")
    return paths
