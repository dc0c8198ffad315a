"""What a model wrote, and why it stopped."""

import warnings
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any


class CutAnswerWarning(UserWarning):
    """An answer ended at the token limit or in a full context, or never got past its reasoning."""


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int


class Answer(str):
    finish_reason: str  # "stop", or "length" if it was cut
    reasoning: str  # what a thinking model wrote before it
    usage: Usage


class AnswerStream(Iterator[str]):
    """The pieces of an answer. After the last, `answer` holds the whole."""

    def __init__(self, events: Iterator[dict[str, Any]]) -> None:
        self.answer: Answer | None = None
        self._pieces = self._read(events)

    def __next__(self) -> str:
        return next(self._pieces)

    def close(self) -> None:
        """Ends the answer early."""
        self._pieces.close()

    def whole(self) -> Answer:
        for _ in self:
            pass
        assert self.answer is not None
        return self.answer

    def _read(self, events: Iterator[dict[str, Any]]) -> Generator[str, None, None]:
        texts, thoughts, reason, counts = list[str](), list[str](), "", dict[str, int]()
        for event in events:
            counts = event.get("usage") or counts
            for choice in event["choices"]:
                reason, delta = choice.get("finish_reason") or reason, choice.get("delta", {})
                thoughts.append(delta.get("reasoning_content") or "")
                if text := choice.get("text") or delta.get("content"):
                    texts.append(text)
                    yield text
        answer = Answer("".join(texts))
        answer.finish_reason, answer.reasoning = reason, "".join(thoughts)
        answer.usage = Usage(counts["prompt_tokens"], counts["completion_tokens"])
        self.answer = answer
        _warn_if_cut(answer)


def _warn_if_cut(answer: Answer) -> None:
    only_reasoned = answer.reasoning and not answer.strip()
    if answer.finish_reason != "length" and not only_reasoned:
        return
    what = "The model was still reasoning, and gave no answer" if only_reasoned else "The answer was cut short"
    why = "at max_tokens, or at the end of the context" if answer.finish_reason == "length" else "by itself"
    # With no registry, Python shows every one, and not only the first from each line.
    message = f"{what}: it ended after {answer.usage.completion_tokens} tokens, {why}."
    warnings.warn_explicit(message, CutAnswerWarning, "frozen_vocab", 0)
