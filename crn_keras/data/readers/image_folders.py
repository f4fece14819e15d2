"""Folders of images."""

import dataclasses
import re
from pathlib import Path

import numpy as np

from crn_keras.data.examples import Examples, Splits

SUFFIXES = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpe",
    ".jpeg",
    ".jpg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
)
_UNREAD_SUFFIXES = (".heic", ".heif")
_SPLIT = re.compile(
    r"(?:\w+[ _-])?(?P<kind>train|test|val|dev)(?:ing|id|idation)?(?:[ _-]?(?:set|data|images))?"
)


def read_image_folder(folder: Path, *, needs_labels: bool) -> Splits:
    """Read one subfolder a class, or a folder of those for each split, or unlabelled images.

    The test split is `test/`, or else the validation folder. With `needs_labels`, one whose images
    are not sorted into classes is passed over.
    """
    if not (splits := _split_folders(folder)):
        return Splits(_examples(folder))
    training, test, notes = _examples(splits["train"]), None, []
    for place in (splits[kind] for kind in ("test", "val", "dev") if kind in splits):
        if test:
            notes.append(f"Left out '{place}', since a run holds out its own validation rows.")
        elif (found := _held_out(place, training)).labels is not None or not needs_labels:
            test = found
        else:
            notes.append(f"Left out '{place}', whose images are not sorted into the classes.")
    return Splits(training, test, notes=tuple(notes))


def _split_folders(folder: Path) -> dict[str, Path]:
    """Return them by kind, if there are any. A class may be called `train` too."""
    inner = _subfolders(folder)
    splits = {m["kind"]: each for each in inner if (m := _SPLIT.fullmatch(each.name.lower()))}
    if "train" in splits and _subfolders(splits["train"]):
        return splits
    return _split_folders(inner[0]) if len(inner) == 1 and not inner[0].is_symlink() else {}


def _held_out(folder: Path, training: Examples) -> Examples:
    found = _examples(folder)
    is_sorted = found.labels is not None and set(found.labels) & set(training.labels)
    return found if is_sorted else dataclasses.replace(found, labels=None)


def _examples(folder: Path) -> Examples:
    # An archive often unpacks into a second folder of its own name.
    if _subfolders(folder) == [folder / folder.name] and _subfolders(folder / folder.name):
        folder /= folder.name
    if not (paths := _image_files(folder)):
        raise ValueError(f"'{folder}' holds no images ({', '.join(SUFFIXES)})")
    parts = [path.relative_to(folder).parts for path in paths]
    labels = np.array([part[0] if len(part) > 1 else "" for part in parts], object)
    return Examples(np.array(paths, object), labels if labels.any() else None)


def _visible(folder: Path) -> list[Path]:
    return sorted(
        child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))
    )


def _subfolders(folder: Path) -> list[Path]:
    return [child for child in _visible(folder) if child.is_dir()]


def _image_files(folder: Path, depth: int = 8) -> list[Path]:
    found = []
    for child in _visible(folder):
        if child.is_dir():
            found += _image_files(child, depth - 1) if depth else []
        elif child.suffix.lower() in SUFFIXES:
            found.append(child)
        elif child.suffix.lower() in _UNREAD_SUFFIXES:
            raise ValueError(f"'{child}' is in a format that is not read; save it as JPEG")
    return found
