"""Reads the header of a GGUF that stays on the Hub."""

import struct
from pathlib import Path

from ..errors import FrozenVocabError, reading
from ..location import HubPath
from .gguf_file import GgufFile

_TRIED_BYTES = (2 << 20, 16 << 20, 128 << 20)  # a header does not state its length


class HubHeader(GgufFile):
    """Its tensors are listed, and cannot be read."""

    def __init__(self, file: HubPath) -> None:
        self.path = Path(file.name)
        for length in _TRIED_BYTES:
            start, size = file.read_start(length)
            if not start.startswith(b"GGUF"):
                raise FrozenVocabError(f"{file} is not a GGUF file. Checkpoints go through fv-convert first.")
            with reading(file, "a GGUF"):
                try:
                    self._parse(start, size)
                    return
                except struct.error:
                    if length >= size:  # there is no more to read
                        raise
        raise FrozenVocabError(f"The header of {file} is damaged, or longer than {_TRIED_BYTES[-1] >> 20} MiB.")

    def write_hollow(self, folder: Path) -> Path:
        """A file with this header, and holes where the tensors would be."""
        with (folder / self.path.name).open("wb") as file:
            file.write(self._bytes[: self._data_start])
            file.truncate(self.size)
        return folder / self.path.name
