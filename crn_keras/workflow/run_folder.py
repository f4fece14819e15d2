"""The folder that holds a run."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from crn_keras import __version__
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


@contextlib.contextmanager
def new_run(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield an empty folder to fill; once it is full, it takes the place of `folder`."""
    folder = folder.resolve()
    with staging_folder(folder.parent) as staging:
        yield staging
        flush_to_disk(staging)
        # Again, because training takes long enough for another run to have arrived.
        check_destination(folder, overwrite)
        if not (folder / RECORD).exists():
            staging.replace(folder)
            return
        old = folder.rename(staging.with_name(staging.name.replace("unfinished", "replaced")))
        staging.rename(folder)
        for child in old.iterdir():
            if not (folder / child.name).exists():
                child.rename(folder / child.name)
        old.rename(staging)


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def write_record(folder: Path, **content: Any) -> None:
    write_json(
        folder / RECORD, {"format_version": FORMAT_VERSION, "crn_keras": __version__, **content}
    )


def read_layout(folder: Path) -> Layout:
    """Check that `folder` is a run that this release can read, and return its data's layout."""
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
    """Load a run. Nothing is unpickled."""
    layout = read_layout(Path(folder))
    return Run(load_model(Path(folder) / MODEL), layout)


def load_model(path: Path) -> Any:
    import keras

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
