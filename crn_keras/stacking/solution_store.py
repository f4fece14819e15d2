"""Finished solves on disk, found by the problem that they solve."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from crn_keras.numerics.svm import Design, Solution
from crn_keras.plumbing.files import new_file
from crn_keras.stacking.stack import Solve


def remembered(solve: Any, folder: str | os.PathLike) -> Solve:
    """Return the partial `solve`, made to skip the problems whose solutions are in `folder`.

    Only the chief uses the folder. Other workers get its solutions over the network.
    """
    settings = f"{solve.func.__name__} {solve.keywords}".encode()
    machines = solve.keywords["num_classes"] if solve.keywords["num_classes"] > 2 else 1

    def solve_once(design: Design, labels: np.ndarray, **options: Any) -> Solution:
        placement = design.placement
        digest = hashlib.sha256(labels.tobytes() + options["sample_weight"].tobytes()).digest()
        digests = placement.total(np.frombuffer(digest, np.uint8).astype(np.int64))
        name = hashlib.sha256(settings + design.fingerprint() + digests.tobytes()).hexdigest()
        path = Path(folder) / f"solve-{name[:32]}.npy"
        is_stored = not placement.worker and path.exists()
        if placement.total(int(is_stored)):
            stored = np.load(path) if is_stored else np.zeros((design.features + 1) * machines + 4)
            *_, objective, gap, iterations, converged = stored = placement.from_chief(stored)
            rows = stored[:-4].reshape(-1, machines)
            return Solution(rows[:-1], rows[-1], objective, gap, int(iterations), bool(converged))
        solution = solve(design, labels, **options)
        if not placement.worker:
            with new_file(path) as staged:
                np.save(staged, np.concatenate([np.ravel(part) for part in solution]))
        # In the layout of a stored one, so that later products round alike.
        return solution._replace(weights=np.ascontiguousarray(solution.weights))

    return solve_once
