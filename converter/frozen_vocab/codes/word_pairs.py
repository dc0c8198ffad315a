"""How well vectors and codes rank word pairs that people have rated, as in WordSim-353."""

import csv
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from tokenizers import Tokenizer

from ..checkpoint.table import CodeTable
from ..errors import FrozenVocabError, reading
from ..files import read_text
from ..formats.types import Array, StrPath
from ..tokenizer.pipeline import build_tokenizer
from ..tokenizer.read import find_tokenizer, locate_tokenizer, read_tokenizer
from .donor import Donor

_FEWEST_PAIRS = 3
_MOST_HEADING_LINES = 10  # a title and a header, before the first pair


@dataclass(frozen=True)
class RatedPairs:
    tokens: Array  # [pairs, 2]
    ratings: Array
    listed: int  # including those left out because a word is not one token


def read_pairs(path: Path, donor: Donor, tokenizer_source: StrPath | None) -> RatedPairs:
    """Words are looked up in lower case, after a space."""
    tokenizer, rows = _donor_tokenizer(donor, tokenizer_source), _rows(path)
    tokens, ratings = [], []
    for *words, rating in rows:
        ids = [tokenizer.encode(" " + word.lower(), add_special_tokens=False).ids for word in words]
        if all(len(pieces) == 1 and pieces[0] < donor.embedding.shape[0] for pieces in ids):
            tokens.append([pieces[0] for pieces in ids])
            ratings.append(rating)
    if len(tokens) < _FEWEST_PAIRS or len(set(ratings)) < 2:
        raise FrozenVocabError(
            f"Only {len(tokens)} of the {len(rows)} pairs in {path} are single tokens; "
            f"a correlation needs {_FEWEST_PAIRS} whose ratings differ."
        )
    return RatedPairs(np.array(tokens), np.array(ratings), len(rows))


def correlations(pairs: RatedPairs, donor: Donor, table: CodeTable) -> tuple[float, float]:
    """Spearman's, for the cosine of the donor's vectors and for the number of bits shared."""
    vectors = np.stack([[donor.embedding.rows(i, i + 1)[0] for i in pair] for pair in pairs.tokens]).astype(float)
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    differing = np.bitwise_count(table.packed[pairs.tokens[:, 0]] ^ table.packed[pairs.tokens[:, 1]]).sum(1, int)
    cosines = (vectors[:, 0] * vectors[:, 1]).sum(1)
    return spearmanr(cosines, pairs.ratings).statistic, spearmanr(-differing, pairs.ratings).statistic


def _donor_tokenizer(donor: Donor, given: StrPath | None) -> Tokenizer:
    source = (
        locate_tokenizer(given) if given else donor.file if donor.file.name.endswith(".gguf") else donor.file.parent
    )
    file = source if source.is_file() else find_tokenizer(source)
    if file and file.name.endswith(".json"):  # a donor's tokenizer need not be one that llama.cpp has
        with reading(file, "a tokenizer"):
            tokenizer = Tokenizer.from_str(read_text(file.fetch()))
        tokenizer.no_padding()
        return tokenizer
    return build_tokenizer(read_tokenizer(source, borrowed=True))


def _rows(path: Path) -> list[tuple[str, str, float]]:
    lines = [
        (n, line) for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip(" \t;,") and line[0] != "#"
    ]
    rows = []
    for number, line in lines:
        delimiter = next((mark for mark in "\t;," if mark in line), " ")
        fields = [field.strip() for field in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        try:
            rating = float(fields[2].replace(",", "."))
        except (IndexError, ValueError):
            rating = math.nan
        if math.isfinite(rating) and all(fields[:2]):
            rows.append((fields[0], fields[1], rating))
        elif rows or number > lines[0][0] + _MOST_HEADING_LINES:
            raise FrozenVocabError(f"{path}, line {number}: expected two words and a rating, not {line[:60]!r}.")
    return rows
