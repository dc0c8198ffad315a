"""Notes and progress bars. Both go to stderr, and show only when the `frozen_vocab` logger is at INFO."""

import logging
import sys
from collections.abc import Iterable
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
