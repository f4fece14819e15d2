"""Files and folders that appear whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to fill and rename. What is not renamed is removed."""
    # Not `tempfile`, whose folders only their owner can read.
    folder = parent / f".unfinished-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def flush_to_disk(folder: Path) -> None:
    """Make sure that a rename cannot reach the disk before the files that it publishes."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def write_atomically(path: Path, text: str) -> None:
    with staging_folder(path.parent) as staging:
        (staging / path.name).write_text(text, encoding="utf-8")
        flush_to_disk(staging)
        (staging / path.name).replace(path)
