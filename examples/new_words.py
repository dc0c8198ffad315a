"""Prepares the word-adding experiment: held-out tokens as text, and the commonest words that are not one token."""

import argparse
import collections
import re
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", help="a tokenizer.json")
    parser.add_argument("held_out", help="a .npy of token ids")
    parser.add_argument("folder", type=Path, help="gets held_out.txt and words.txt")
    parser.add_argument("--from", dest="corpus", type=Path, help="count words in this folder's .txt files instead")
    parser.add_argument("--count", type=int, default=10_000)
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    text = tokenizer.decode(np.load(arguments.held_out).tolist())
    (arguments.folder / "held_out.txt").write_text(text, "utf-8")

    if arguments.corpus:
        text = "\n".join(path.read_text("utf-8") for path in sorted(arguments.corpus.rglob("*.txt")))
    common = collections.Counter(re.findall(r" ([^\W\d_]{4,40})\b", text)).most_common()
    words = [word for word, _ in common if len(tokenizer.encode(" " + word, add_special_tokens=False)) > 1]
    (arguments.folder / "words.txt").write_text("\n".join(words[: arguments.count]), "utf-8")


if __name__ == "__main__":
    main()
