"""`RUN.search`: a keras-tuner project, with a record of what its scores depend on.

keras-tuner itself would reuse trials whatever data they were run on.
"""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from crn_keras import data
from crn_keras.descent.grouping import in_rounds
from crn_keras.numerics.decisions import Goal
from crn_keras.plumbing.files import UNFINISHED, write_atomically
from crn_keras.tuning.oracle import FunctionTuner, NeighbourOracle, Score
from crn_keras.workflow.backup import digest_of
from crn_keras.workflow.candidates import plain_candidates
from crn_keras.workflow.former_searches import former_digests
from crn_keras.workflow.settings import Search, Settings
from crn_keras.workflow.table_folds import Encodings
from crn_keras.zoo import Preset

logger = logging.getLogger(__name__)

FORMAT_VERSION = 5
_RECORD = "search.json"
# Settings that format 1 did not have. They count only where they are given.
_LATER = ("tolerance", "use", "group", "time", "metric", "positive", "recall", "precision")


class SearchFolder:
    """Refuses a search from other data or settings. Formats 1 and 2 were one file beside it.

    Attributes:
        default: The preset that a resumed search started from.
        goal: What it maximises.
    """

    def __init__(
        self, out: Path, splits: data.Splits, encodings: Encodings, search: Search
    ) -> None:
        self.path, self._former_file = _places(out)
        self._splits, self._search = splits, search
        self._encodings, self._settings = encodings, encodings.settings
        given = dataclasses.asdict(self._settings) | {
            "folds": search.folds,
            "certified_at": search.certified_at,
        }
        # The digest shows the size of images.
        del given["preset"], given["image_size"]
        given = {name: value for name, value in given.items() if value or name not in _LATER}
        digest = digest_of(encodings.first.final.x, encodings.first.final.labels)
        self._identity = {"data": digest, "settings": json.loads(json.dumps(given))}
        self.default: Preset | None = None
        self.goal = Goal()
        self._former_trials: list[dict[str, Any]] = []
        if self._former_file.exists():
            with _damage_named(self._former_file):
                stored = self._checked(self._former_file, self._former_file)
                self.default = self._as_preset(stored["default"])
                self._former_trials = stored["trials"]
        if (self.path / _RECORD).exists():
            with _damage_named(self.path):
                stored = self._checked(self.path / _RECORD, self.path)
                self.default, self.goal = Preset(**stored["default"]), Goal(*stored.get("goal", ()))
        elif any(not path.name.startswith(UNFINISHED) for path in self.path.glob("*")):
            raise ValueError(f"'{self.path}' is not empty, and is not a search. Use another --out.")

    def tuner(
        self, default: Preset, goal: Goal, oracle: NeighbourOracle, score: Score
    ) -> FunctionTuner:
        """Return a tuner that has the trials so far. A former format's file moves in here."""
        record = {"format_version": FORMAT_VERSION, "identity": self._identity, "goal": goal}
        record |= {"default": default._asdict(), "image_size": self._settings.image_size}
        write_atomically(self.path / _RECORD, json.dumps(record))
        with _damage_named(self.path):
            tuner = FunctionTuner(oracle, score, self.path)
            for outcome in self._former_trials[len(oracle.outcomes()) :]:
                oracle.add(outcome)
        if self._former_file.exists():
            self._former_file.replace(self.path / self._former_file.name)
        if done := len(oracle.outcomes()):
            logger.info("Resuming after %d trials", done)
        return tuner

    def _checked(self, file: Path, search: Path) -> dict[str, Any]:
        stored = json.loads(file.read_text(encoding="utf-8"))
        if (version := stored["format_version"]) > FORMAT_VERSION:
            raise ValueError(
                f"The search '{search}' is from a later release. Upgrade crn-keras to resume it."
            )
        identity = stored["identity"]
        differing = [key for key, value in self._identity.items() if identity[key] != value]
        if (
            version < FORMAT_VERSION
            and "data" in differing
            and identity["data"] in former_digests(self._splits, self._settings, self._search)
        ):
            differing.remove("data")
        if differing:
            raise ValueError(
                f"The search '{search}' was run with other {' and '.join(differing)}. Remove it, "
                "or choose another --out."
            )
        return stored

    def _as_preset(self, former: dict[str, Any]) -> Preset:
        """The former formats stored flat options, with a CRN's radius in place of its share."""
        preset, options = plain_candidates(self._settings, self._encodings.plain)[0], dict(former)
        if preset.model != "crn":
            return preset._replace(options=options)
        power, steps, batch_size = map(options.pop, ("emphasis", "steps", "batch_size"))
        if not self._settings.radius:
            gap = self._encodings.plain.final.radius_at(1.0, power)
            options["radius_share"] = round(options.pop("radius") / gap, 2)
        epochs = self._settings.epochs
        fit = {"epochs": epochs, "steps_per_epoch": steps // epochs} if epochs else in_rounds(steps)
        fit["batch_size"] = batch_size
        return preset._replace(options=preset.options | options, fit=fit, relevance_power=power)


def resumed(out: Path, splits: data.Splits, settings: Settings) -> Settings:
    """Return the settings, with the size that a search's image files had when it began."""
    folder, former_file = _places(out)
    files, x = [file for file in (folder / _RECORD, former_file) if file.exists()], splits.train.x
    are_files = isinstance(x, np.ndarray) and x.ndim == 1
    if not (files and are_files and settings.leaves_body_open) or settings.image_size:
        return settings
    with _damage_named(files[0]):
        stored = json.loads(files[0].read_text(encoding="utf-8"))
    # Before format 5, no size was fitted to the images.
    size = stored["image_size"] if "image_size" in stored else data.encoder_for(x).shape[:2]
    return dataclasses.replace(settings, image_size=size)


def _places(out: Path) -> tuple[Path, Path]:
    """Return the folder of a run's search, and the file of the former formats."""
    folder = out.resolve().with_name(f"{out.resolve().name}.search")
    return folder, folder.with_name(f"{folder.name}.json")


@contextlib.contextmanager
def _damage_named(search: Path) -> Iterator[None]:
    try:
        yield
    except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, RuntimeError) as error:
        message = f"The search '{search}' is damaged ({error!r}). Remove it to start afresh."
        raise ValueError(message) from error
