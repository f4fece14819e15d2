"""The folder that holds a run."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from crn_keras import __version__, register_classes, zoo
from crn_keras.data.examples import Layout
from crn_keras.plumbing.files import UNFINISHED, flush_to_disk, staging_folder

FORMAT_VERSION = 1
MODEL, METRICS, RECORD, SERVING = "model.keras", "metrics.json", "run.json", "serving"
REPORT, EXAMPLES = "report.html", "examples.html"
_INCOMING = ".incoming"


class Run(NamedTuple):
    """A finished run: its `Predictor`, and the layout of the data that it was trained on."""

    model: Any
    layout: Layout


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a place where a new run would destroy something, or cannot be written."""
    for place in (folder / SERVING, folder, resume_folder(folder)):
        nearest = next(path for path in (place, *place.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(
                f"Cannot write '{place}' for the run: '{nearest}' is not a writable folder."
            )
    if Path.cwd().is_relative_to(folder.resolve()):
        raise ValueError(
            f"A run needs a folder of its own; '{folder}' holds the working directory."
        )
    if _is_run(folder):
        if not overwrite:
            raise ValueError(f"The run '{folder}' already exists. Pass --overwrite to replace it.")
    elif folder.exists() and not all(map(_is_leftover, folder.iterdir())):
        raise ValueError(f"'{folder}' is not empty, and is not a run. Choose another folder.")


def _is_run(folder: Path) -> bool:
    """Other tools write a `run.json` too."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        record = json.loads(current_file(folder, RECORD).read_text(encoding="utf-8"))
        return {"format_version", "crn_keras"} <= set(record)
    return False


def _is_leftover(path: Path) -> bool:
    """Whether it is what a new disk, or a killed first run, leaves in a folder that was empty."""
    return path.name == "lost+found" or path.name.startswith(UNFINISHED)


def resume_folder(folder: Path) -> Path:
    """Return where the unfinished work for the run `folder` is kept."""
    folder = folder.resolve()
    return folder.with_name(f"{folder.name}.resume")


@contextlib.contextmanager
def claimed(folder: Path, overwrite: bool) -> Iterator[None]:
    """Be the only process that trains into `folder`. The claim ends with the process."""
    check_destination(folder, overwrite)
    path = resume_folder(folder) / ".lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another command is training the run '{folder}'.") from None
    with lock:
        try:
            _undo_swap(folder.resolve())
            check_destination(folder, overwrite)
            _move_in(folder)
            yield
        finally:
            with contextlib.suppress(OSError):
                path.unlink(missing_ok=True)
                path.parent.rmdir()


@contextlib.contextmanager
def new_run(folder: Path, overwrite: bool, export: Callable[[Path], object]) -> Iterator[Path]:
    """Yield an empty folder to fill. Its files then take their places in the claimed `folder`.

    A folder that exists stays where it is, since a server may be watching it or a disk mounted on
    it. One rename to `.incoming` decides that the new files are the run's; see `current_file`.

    Args:
        folder: The run folder.
        overwrite: Whether a run may be there.
        export: Adds a version to the model folder that it is given.
    """
    is_new = not folder.exists()
    with staging_folder(resume_folder(folder) if is_new else folder) as staging:
        yield staging
        flush_to_disk(staging)
        # Again, because training takes long enough for something else to have arrived.
        check_destination(folder, overwrite)
        export((folder if _is_run(folder) else staging) / SERVING)
        staging.rename(folder.resolve() if is_new else folder / _INCOMING)
    _move_in(folder)
    for killed in folder.glob(f"{UNFINISHED}*"):
        shutil.rmtree(killed)


def current_file(folder: Path, name: str) -> Path:
    """Return a file of the run. A replacement that was killed can have left it on its way in."""
    incoming = folder / _INCOMING / name
    return incoming if incoming.exists() else folder / name


def _move_in(folder: Path) -> None:
    if (incoming := folder / _INCOMING).is_dir():
        for path in list(incoming.iterdir()):
            path.replace(folder / path.name)
        incoming.rmdir()


def _undo_swap(folder: Path) -> None:
    """Bring back a run that 0.1.0 had moved aside when it was killed."""
    if (aside := folder.with_name(f".{folder.name}.replaced")).is_dir() and not folder.exists():
        aside.rename(folder)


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
    if not (path := current_file(folder, RECORD)).is_file():
        raise ValueError(f"'{folder}' is not a run: it has no {RECORD}.")
    with _damage_named(path):
        record = json.loads(path.read_text(encoding="utf-8"))
        version = int(record["format_version"])
        if version <= FORMAT_VERSION:
            return Layout(**{**record["layout"], "columns": tuple(record["layout"]["columns"])})
    raise ValueError(
        f"The run '{folder}' has format version {version}. Upgrade crn-keras to open it."
    )


def open_run(folder: str | os.PathLike) -> Run:
    """Load a run, or a trained model of the zoo by its name. Nothing is unpickled.

    Example:

    ```python
    predictor, layout = open_run("mnist-radius-1.0")  # or a run's folder
    ```
    """
    if is_trained_preset(Path(folder)):
        return Run(zoo.load_trained(str(folder)), Layout())
    layout = read_layout(Path(folder))
    return Run(load_model(current_file(Path(folder), MODEL)), layout)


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
