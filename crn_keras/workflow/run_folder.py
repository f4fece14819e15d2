"""The folder that holds a run."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from crn_keras import __version__, register_classes, zoo
from crn_keras._files import flush_to_disk, staging_folder
from crn_keras.data.examples import Layout

FORMAT_VERSION = 1
MODEL, METRICS, RECORD, REPORT, SERVING = (
    "model.keras",
    "metrics.json",
    "run.json",
    "report.html",
    "serving",
)


class Run(NamedTuple):
    """A finished run: its `Predictor`, and the layout of the data that it was trained on."""

    model: Any
    layout: Layout


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a place where a new run would destroy something, or cannot be written."""
    _finish_replacing(folder.resolve())
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"Cannot write the run '{folder}': '{nearest}' is not a writable folder.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise ValueError(
            f"A run needs a folder of its own; '{folder}' holds the working directory."
        )
    if folder.exists() and any(folder.iterdir()):
        if not (folder / RECORD).exists():
            raise ValueError(f"'{folder}' is not empty, and is not a run. Choose another folder.")
        if not overwrite:
            raise ValueError(f"The run '{folder}' already exists. Pass --overwrite to replace it.")


def resume_folder(folder: Path) -> Path:
    """Return where the unfinished work for the run `folder` is kept."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.resume")


@contextlib.contextmanager
def new_run(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to fill; once it is full, it takes the place of `folder`."""
    folder = folder.resolve()
    # What a kill leaves there is cleared when the run is finished.
    with staging_folder(resume_folder(folder)) as staging:
        yield staging
        flush_to_disk(staging)
        # Again, because training takes long enough for another run to have arrived.
        check_destination(folder, overwrite)
        if (folder / RECORD).exists():
            folder.rename(_replaced(folder))
        staging.replace(folder)
        _finish_replacing(folder)


def _replaced(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.replaced"


def _finish_replacing(folder: Path) -> None:
    """Complete a replacement, or undo one that was killed between its two renames."""
    old = _replaced(folder)
    if not old.is_dir():
        return
    if not (folder / RECORD).exists():
        old.replace(folder)
        return
    for child in old.iterdir():
        if not (folder / child.name).exists():
            child.rename(folder / child.name)
    shutil.rmtree(old)


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_record(folder: Path, **content: Any) -> None:
    write_json(
        folder / RECORD, {"format_version": FORMAT_VERSION, "crn_keras": __version__, **content}
    )


def is_trained_preset(folder: Path) -> bool:
    return not folder.exists() and str(folder) in zoo.list_presets(trained=True)


def read_layout(folder: Path) -> Layout:
    """Check that `folder` is a run that this release can read, and return its data's layout."""
    if is_trained_preset(folder):
        return Layout()
    if not (folder / RECORD).is_file():
        raise ValueError(f"'{folder}' is not a run: it has no {RECORD}.")
    with _damage_named(folder / RECORD):
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        version = int(record["format_version"])
        if version <= FORMAT_VERSION:
            return Layout(**{**record["layout"], "columns": tuple(record["layout"]["columns"])})
    raise ValueError(
        f"The run '{folder}' has format version {version}. Upgrade crn-keras to open it."
    )


def open_run(folder: str | os.PathLike) -> Run:
    """Load a run, or a trained model of the zoo by its name. Nothing is unpickled."""
    if is_trained_preset(Path(folder)):
        return Run(zoo.load_trained(str(folder)), Layout())
    layout = read_layout(Path(folder))
    return Run(load_model(Path(folder) / MODEL), layout)


def load_model(path: Path) -> Any:
    import keras

    register_classes()
    with _damage_named(path):
        path.stat()
        return keras.saving.load_model(path.absolute(), safe_mode=True)


@contextlib.contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged archive fails in any of several libraries.
        cause = str(error).strip().splitlines()[-1:] or [""]
        raise ValueError(
            f"'{path}' is damaged or cannot be opened ({type(error).__name__}: {cause[0][:300]})"
        ) from error
