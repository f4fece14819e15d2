"""The file that lets a search resume."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from crn_keras.plumbing.files import write_atomically

FORMAT_VERSION = 2


class Journal:
    """A search's finished trials, rewritten whole after each.

    keras-tuner's own folder is no basis for resuming: a kill can cut its files short, and it
    reuses trials whatever data they were run on.

    Args:
        path: The file.
        identity: Everything that the scores depend on. A file with another identity is refused.
        former_digests: What format 1 may have stored as the identity's `data`. They are drawn only
            for such a file.

    Attributes:
        default: The model options that training would choose without a search.
        trials: Each has `values` and either `metrics` or an `error`.
    """

    def __init__(
        self, path: Path, identity: dict[str, Any], former_digests: Iterable[str] = ()
    ) -> None:
        self.path, self.identity = path, json.loads(json.dumps(identity))
        self.default: dict[str, Any] = {}
        self.trials: list[dict[str, Any]] = []
        if not path.exists():
            return
        try:
            stored = json.loads(path.read_text(encoding="utf-8"))
            newer = stored["format_version"] > FORMAT_VERSION
            differing = [
                key for key, value in self.identity.items() if stored["identity"].get(key) != value
            ]
            self.default, self.trials = stored["default"], stored["trials"]
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(
                f"The search '{path}' is damaged ({error!r}). Remove it to start afresh."
            ) from error
        if newer:
            raise ValueError(
                f"The search '{path}' is from a later release. Upgrade crn-keras to resume it."
            )
        is_former = "data" in differing and stored["format_version"] == 1
        if is_former and stored["identity"].get("data") in former_digests:
            differing.remove("data")
        if differing:
            raise ValueError(
                f"The search '{path}' was run with other {' and '.join(differing)}. Remove it, or "
                "choose another --out."
            )

    def save(self) -> None:
        content = {"identity": self.identity, "default": self.default, "trials": self.trials}
        write_atomically(
            self.path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1)
        )
