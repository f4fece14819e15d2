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
from crn_keras.data.encoders.images import SMALL_SIZE, ImageEncoder
from crn_keras.descent.grouping import in_rounds
from crn_keras.plumbing.files import UNFINISHED, write_atomically
from crn_keras.tuning.oracle import FunctionTuner, NeighbourOracle, Score
from crn_keras.workflow.backup import digest_of
from crn_keras.workflow.candidates import plain_candidates
from crn_keras.workflow.settings import Search, Settings
from crn_keras.workflow.table_folds import Encodings
from crn_keras.zoo import Preset

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
_RECORD = "search.json"


class SearchFolder:
    """Refuses a search from other data or settings. Formats 1 and 2 were one file beside it.

    Attributes:
        default: The preset that a resumed search started from.
    """

    def __init__(self, out: Path, encodings: Encodings, search: Search) -> None:
        self.path, self._former_file = _places(out)
        self._encodings, self._settings = encodings, encodings.settings
        given = dataclasses.asdict(self._settings) | {
            "folds": search.folds,
            "certified_at": search.certified_at,
        }
        # The digest shows the size of images.
        del given["preset"], given["image_size"]
        if given["tolerance"] is None:
            del given["tolerance"]
        digest = digest_of(encodings.first.final.x, encodings.first.final.labels)
        self._identity = {"data": digest, "settings": json.loads(json.dumps(given))}
        self.default: Preset | None = None
        self._former_trials: list[dict[str, Any]] = []
        if self._former_file.exists():
            with _damage_named(self._former_file):
                stored = self._checked(self._former_file, self._former_file)
                self.default = self._as_preset(stored["default"])
                self._former_trials = stored["trials"]
        if (self.path / _RECORD).exists():
            with _damage_named(self.path):
                self.default = Preset(**self._checked(self.path / _RECORD, self.path)["default"])
        elif any(not path.name.startswith(UNFINISHED) for path in self.path.glob("*")):
            raise ValueError(f"'{self.path}' is not empty, and is not a search. Use another --out.")

    def tuner(self, default: Preset, oracle: NeighbourOracle, score: Score) -> FunctionTuner:
        """Return a tuner that has the trials so far. A former format's file moves in here."""
        record = {"format_version": FORMAT_VERSION, "identity": self._identity}
        write_atomically(self.path / _RECORD, json.dumps(record | {"default": default._asdict()}))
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
            and identity["data"] in self._former_digests()
        ):
            differing.remove("data")
        if differing:
            raise ValueError(
                f"The search '{search}' was run with other {' and '.join(differing)}. Remove it, "
                "or choose another --out."
            )
        return stored

    def _former_digests(self) -> Iterator[str]:
        """They knew plain features. Format 1 centred them, and read LIBSVM files, in float32."""
        x, labels = self._encodings.examples.x, self._encodings.plain.final.labels
        yield digest_of(self._encodings.plain.final.x, labels)
        is_wide_array = isinstance(x, np.ndarray) and x.dtype == np.float64
        for narrow in (False, True)[: 1 + is_wide_array]:
            x = x.astype(np.float32) if narrow else x
            encoder = data.encoder_for(x, labels=labels, **self._settings.of_the_encoder)
            encoder.centring_dtype = "float32"
            yield digest_of(encoder.stored_features(x), labels)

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


def encoded_for(
    out: Path, examples: data.Examples, settings: Settings, search: Search
) -> Encodings:
    """Encode the rows. A search that began when all large images became 32 x 32 goes on so."""
    encodings, (folder, former_file) = Encodings(examples, settings, search), _places(out)
    files = [file for file in (former_file, folder / _RECORD) if file.exists()]
    is_fitted = settings.leaves_body_open and not settings.image_size
    if files and is_fitted and isinstance(encodings.first.encoder, ImageEncoder):
        with _damage_named(files[0]):
            digest = json.loads(files[0].read_text(encoding="utf-8"))["identity"]["data"]
        if digest != digest_of(encodings.plain.final.x, encodings.plain.final.labels):
            return Encodings(examples, dataclasses.replace(settings, image_size=SMALL_SIZE), search)
    return encodings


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
