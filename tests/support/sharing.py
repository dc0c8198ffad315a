"""Slow things that pytest's workers make once between them."""

from filelock import FileLock
from frozen_vocab.outputs import replacing


def filled_once(folder, fill):
    with FileLock(folder.with_name(f"{folder.name}.lock")):
        if not folder.exists():
            with replacing(folder) as temporary:
                temporary.mkdir()
                fill(temporary)
    return folder
