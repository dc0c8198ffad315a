"""The ways of cutting text into words before byte-level BPE that the runtime reproduces."""

import re
from typing import Any

Step = dict[str, Any]


def _byte_level(use_regex: bool) -> Step:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": use_regex}


def _split(pattern: str) -> Step:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _words(digits: str) -> Step:
    letters = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
    return _split(rf"{letters}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}")


def _cased_words() -> Step:
    lead, upper, lower = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    return _split(rf"{lead}{upper}*{lower}+|{lead}{upper}+{lower}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}")


_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_PUNCTUATION: Step = {"type": "Punctuation", "behavior": "Contiguous"}
_DIGITS: Step = {"type": "Digits", "individual_digits": True}
_EACH_DIGIT = _split("[0-9]")

# Under llama.cpp's names for them. Stock lacks the first.
OUR_PRE_TOKENIZERS = {"fv-falcon-e": [_PUNCTUATION, _cased_words(), _byte_level(False), _EACH_DIGIT]}
PRE_TOKENIZERS: dict[str, list[Step]] = OUR_PRE_TOKENIZERS | {
    "gpt-2": [_byte_level(True)],
    "smollm": [_DIGITS, _byte_level(True)],
    "llama-bpe": [_words(r"\p{N}{1,3}"), _byte_level(False)],
    "qwen2": [_words(r"\p{N}"), _byte_level(False)],
}
# Falcon 3's. It stands apart because the name also serves an older tokenizer, so it cannot be rebuilt from that.
_FALCON = {"falcon": [_PUNCTUATION, _byte_level(True)]}

# The characters that a last step may set apart. After ByteLevel, six bytes read as numerals too.
_SET_APART = [(_EACH_DIGIT, "[0-9]"), (_DIGITS, "[0-9²³¹¼½¾]")]


def pre_tokenizer_name(steps: list[Step], ignore_merges: bool, merges: list[str]) -> str | None:
    found = [
        {"use_regex": True} | step | {"trim_offsets": True} if step["type"] == "ByteLevel" else step for step in steps
    ]
    # Setting digits apart at the end changes nothing where no merge would join one.
    idle = [step for step, pattern in _SET_APART if not re.search(pattern, "".join(merges))]

    def effective(steps: list[Step]) -> list[Step]:
        return steps[:-1] if steps[-1] in idle else steps

    for name, known in (PRE_TOKENIZERS | (_FALCON if _EACH_DIGIT in idle else {})).items():
        if effective(found) == effective(known) and ignore_merges == (name == "llama-bpe"):
            return name
    return None
