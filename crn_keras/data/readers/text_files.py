"""A file of text, perhaps gzipped."""

import dataclasses
import gzip
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from crn_keras.data import limits

_HEAD_CHARACTERS = 2**21


@dataclasses.dataclass(frozen=True)
class TextFile:
    """`size` is that of its bytes once unpacked."""

    path: Path
    encoding: str
    size: int

    @classmethod
    def at(cls, path: Path, encoding: str) -> TextFile:
        size = packed = path.stat().st_size
        if _is_packed(path):
            # The size in its trailer wraps at 4 GiB, and is that of its last member only.
            size = 0
            with pa.input_stream(path, "gzip") as stream:
                while piece := stream.read_buffer(2**22):
                    limits.refuse_bomb(packed, size := size + len(piece))
        return cls(path, encoding, size)

    @property
    def suffix(self) -> str:
        """That of its format, in lower case."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def bytes(self) -> Any:
        return pa.input_stream(self.path, "gzip" if _is_packed(self.path) else None)

    def open(self, newline: str | None = None) -> IO[str]:
        opener: Any = gzip.open if _is_packed(self.path) else open
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        return opener(self.path, "rt", encoding=encoding, newline=newline)

    def head(self) -> str:
        """Return the first whole lines."""
        with self.open(newline="") as file:
            text = file.read(_HEAD_CHARACTERS) + file.readline(_HEAD_CHARACTERS)
        if "\0" in text:
            raise UnicodeError("it holds NUL bytes, as UTF-16 and binary files do")
        return text


def _is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"
