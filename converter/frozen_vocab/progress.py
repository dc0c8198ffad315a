"""Notes and progress bars. Both go to stderr, and show only when the `frozen_vocab` logger is at INFO."""

import logging
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

log = logging.getLogger("frozen_vocab")


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> "tqdm[Any]":
    from tqdm import tqdm

    # A log file gets a line now and then, not a redraw ten times a second.
    interval = 0.1 if sys.stderr.isatty() else 15
    return tqdm(
        items,
        desc=label,
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=interval,
        maxinterval=max(interval, 10),
        **options,
    )


class Stages:
    """One bar for a job of several stages."""

    def __enter__(self) -> "Stages":
        self._bar = progress(None, "", total=100, bar_format="{l_bar}{bar}| {elapsed}<{remaining}")
        self._end = 0.0
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self._bar.leave:
            self._bar.update(100 - self._bar.n)
        self._bar.close()

    def abandon(self) -> None:
        self._bar.leave = False

    def begin(self, label: str, percent: float) -> Callable[[float], object]:
        """What it returns is told each share of the stage as it is done."""
        self._bar.set_description(label, refresh=False)
        self._end = end = min(self._end + percent, 100)
        return lambda share: self._bar.update(max(min(share * percent, end - self._bar.n), 0))
