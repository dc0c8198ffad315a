"""The text that codes are fitted on, as rows of tokens: the user's, or the model's own."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ..building.build import Build
from ..corpus.rows import Rows, read_streams
from ..corpus.tokens import encode_document
from ..errors import FrozenVocabError
from ..formats.types import Array
from ..progress import progress
from ..runtime.server import Server, serving
from ..runtime.tools import failure
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.vocabulary import Vocabulary

ROW_TOKENS = 128
_FEWEST_ROWS = 8
_TEXTS_AT_ONCE = 32
_OPENING_TOKENS, _QUESTION_TOKENS = 2, 16
_SAMPLING = {"temperature": 1, "top_k": 128, "top_p": 1, "min_p": 0, "ignore_eos": True, "cache_prompt": False}


def rows_of_data(paths: Sequence[Path], field: str, vocabulary: Vocabulary, count: int, length: int) -> Array:
    """At most `count`, spread evenly over the data."""
    encode = functools.partial(encode_document, tokenizer=build_tokenizer(vocabulary))
    streams = read_streams(paths, field, encode, vocabulary.eos_ids[:1], len(vocabulary.tokens))
    if sum(max(len(stream) - 1, 0) // (length - 1) for stream in streams) < _FEWEST_ROWS:
        raise FrozenVocabError(
            f"The data has only {sum(map(len, streams)):,} tokens, and fitting needs {_FEWEST_ROWS * length:,} "
            "in long files. Give more, or leave out --data."
        )
    rows = Rows(streams, length - 1)
    return as_prompts(rows.take(np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)), vocabulary)


def as_prompts(rows: Array, vocabulary: Vocabulary) -> Array:
    """A model that expects BOS goes astray without it."""
    if not vocabulary.add_bos or vocabulary.bos is None:
        return rows
    return np.where(rows[:, :1] == vocabulary.bos, rows, np.insert(rows[:, :-1], 0, vocabulary.bos, axis=1))


def write_own_text(model: Path, vocabulary: Vocabulary, count: int, length: int, seed: int, threads: int) -> Array:
    """Rows of tokens. The first open as a document does, and later ones with a few words of an earlier one."""
    random, rows = np.random.default_rng(seed), list[list[int]]()
    flags = ["-np", _TEXTS_AT_ONCE, "-c", _TEXTS_AT_ONCE * (length + 8), "-t", threads, "--cache-ram", 0]
    with (
        serving(Build().ensure("llama-server"), model, list(map(str, flags))) as server,
        progress(None, "Sampling", total=count * length, unit="token") as bar,
    ):
        while len(rows) < count:
            size = min(count - len(rows), _TEXTS_AT_ONCE if rows else _TEXTS_AT_ONCE // 2)
            openings = [_opening(server, vocabulary, rows, random)[: length - 1] for _ in range(size)]
            rows += _continued(server, openings, length, random)
            bar.update(size * length)
    return np.array(rows)


def _opening(
    server: Server, vocabulary: Vocabulary, rows: Sequence[list[int]], random: np.random.Generator
) -> list[int]:
    start = [token for token in (vocabulary.bos, *vocabulary.eos_ids, 0) if token is not None][:1]
    if not rows:
        return start
    row = rows[int(random.integers(len(rows)))]
    words = row[random.integers(1, len(row)) :]
    if vocabulary.chat_templates and random.random() < 1 / 3:
        question = server.request("/detokenize", {"tokens": words[:_QUESTION_TOKENS]})["content"]
        chat = server.request("/apply-template", {"messages": [{"role": "user", "content": question}]})
        if "prompt" in chat:
            return server.request("/tokenize", {"content": chat["prompt"], "add_special": True})["tokens"] or start
    return start * vocabulary.add_bos + words[:_OPENING_TOKENS]


def _continued(server: Server, openings: list[list[int]], length: int, random: np.random.Generator) -> list[list[int]]:
    def write(opening: list[int], seed: int) -> list[int]:
        request = {"prompt": opening, "n_predict": length - len(opening), "seed": seed, "return_tokens": True}
        if "tokens" not in (answer := server.request("/completion", _SAMPLING | request)):
            raise failure("llama-server", str(answer))
        return np.resize(opening + answer["tokens"], length).tolist()

    with ThreadPoolExecutor(len(openings)) as pool:
        return list(pool.map(write, openings, random.integers(2**31, size=len(openings)).tolist()))
