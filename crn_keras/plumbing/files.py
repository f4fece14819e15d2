"""Files and folders that appear whole or not at all."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

# How the name of a folder that is being filled starts.
UNFINISHED = ".unfinished-"


def cache_folder() -> Path:
    """Return the user's folder for features and scratch files."""
    folder = platformdirs.user_cache_path("crn-keras")
    # The features of private data are private too.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextlib.contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent` to fill and rename. What is not renamed is removed."""
    # Not `tempfile`, whose folders only their owner can read.
    folder = parent / f"{UNFINISHED}{uuid.uuid4().hex}"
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


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """Yield a path to write; once it is written, the file takes the place of `path`."""
    with staging_folder(path.parent) as staging:
        yield staging / path.name
        flush_to_disk(staging)
        (staging / path.name).replace(path)


def write_atomically(path: Path, text: str) -> None:
    with new_file(path) as staged:
        staged.write_text(text, encoding="utf-8")
