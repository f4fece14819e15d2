"""The Random Recursive SVM."""

from functools import partial
from typing import Any

import keras
import numpy as np

from crn_keras.layers import RandomFeatures, RecursiveProjection, Standardization
from crn_keras.layers.stacking import MIXINGS
from crn_keras.models.linear_svm import SVMLayerwiseModel
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import serializable
from crn_keras.stacking.selection import MOST_DEPTH, Plan

_NARROW = 256
_LARGEST_SHIFT = 2.0


@serializable
class R2SVM(SVMLayerwiseModel):
    """Stacked linear SVMs, each on the data shifted by random projections of all earlier scores.

    With `x_1 = d`, layer `l` solves an SVM for the scores `o_l`, and the next one sees
    `sigmoid(d + beta * W [o_1, ..., o_l])` with a fresh `W` from N(0, 1).

    Args:
        num_classes: Number of classes.
        depth: Number of SVMs. None chooses up to 30 on held-out rows.
        beta: How far the scores move the data.
        C: Weight of the summed loss, as in liblinear. None chooses it on held-out rows.
        recipe: `"paper"` is the recursion above on the inputs as they are. `"default"` first
            standardises the columns and widens narrow inputs, and it limits the
            shift.
        width: The width to which a random projection takes the inputs; 0 for none. None widens
            inputs with fewer than 256 features, to between 256 and 1,024 by the number of rows.
        gain: The spread of the widened inputs. None chooses it on held-out rows.
        mixing: `"random"`, or an ablation; see `RecursiveProjection`.
        score_folds: If given, later layers are trained on scores from this many folds, each held
            out from the SVM that scores it. Training takes that many more solves.
        loss: `"squared_hinge"` or `"hinge"`.
        features: A `PatchCoder` or `VectorCoder` to apply first; `fit` adapts it if need be.
        tolerance: The relative duality gap at which the solver stops.
        max_iterations: The most Newton steps; reaching it gives a `ConvergenceWarning`.
        seed: Fixes the projections and the held-out rows.

    Input shape:
        `(batch, ...)`; rows are flattened.

    Output shape:
        `(batch, num_classes)`, also for two classes.

    Example:

    ```python
    history = R2SVM(num_classes=10, depth=3, C=0.1, gain=2.0).fit(x, y)
    ```

    Reference:
        Vinyals, Jia, Deng and Darrell, "Learning with Recursive Perceptual Representations",
        NIPS 2012.
    """

    _options = ("depth", "beta", "recipe", "width", "gain", "mixing", "score_folds")

    def __init__(
        self,
        num_classes: int,
        *,
        depth: int | None = None,
        beta: float = 0.1,
        C: float | None = None,
        recipe: str = "default",
        width: int | None = None,
        gain: float | None = None,
        mixing: str = "random",
        score_folds: int | None = None,
        loss: str = "squared_hinge",
        features: Any = None,
        tolerance: float = 1e-3,
        max_iterations: int = 500,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, features, seed, C, loss, tolerance, max_iterations, **kwargs)
        self.depth = None if depth is None else arguments.integer("depth", depth)
        self.beta = arguments.positive("beta", beta)
        self.recipe = arguments.one_of("recipe", recipe, ("default", "paper"))
        self.width = None if width is None else arguments.integer("width", width, minimum=0)
        self.gain = None if gain is None else arguments.positive("gain", gain)
        self.mixing = arguments.one_of("mixing", mixing, MIXINGS)
        if score_folds is not None:
            self.score_folds = arguments.integer("score_folds", score_folds, minimum=2)
        for name, value in (("width", width), ("gain", gain)):
            arguments.unused(name, value, recipe == "paper", "recipe='paper'")
        arguments.unused("gain", gain, width == 0, "width=0")

    def _first_plan(self, rows: int, width: int) -> tuple[Plan, list[str]]:
        widened = self.width
        if widened is None:
            narrow = width < _NARROW and self.recipe == "default"
            widened = int(np.clip(rows // 4, _NARROW, 4 * _NARROW)) if narrow else 0
        plan = {
            "depth": self.depth or MOST_DEPTH,
            "C": self.C or (1.0 if widened else min(0.1, _usual_C(rows, width))),
            "width": widened,
            "gain": self.gain or 2.0,
        }
        settled = {"depth": self.depth, "C": self.C, "gain": self.gain or not widened}
        return plan, [name for name, value in settled.items() if not value]

    def _layers_for(self, plan: Plan, width: int) -> tuple[list[keras.Layer], list[Any]]:
        seeds = arguments.seeds_from(self.seed, plan["depth"])
        front: list[keras.Layer] = []
        if self.recipe == "default":
            front.append(Standardization(dtype="float32"))
        if plan["width"]:
            front.append(
                RandomFeatures(plan["width"], plan["gain"], seed=seeds[0], dtype="float32")
            )
        shift = _LARGEST_SHIFT if self.recipe == "default" else None
        mixer = partial(RecursiveProjection, self.beta, mixing=self.mixing, largest_shift=shift)
        return front, [None, *(mixer(seed=seed, dtype="float32") for seed in seeds[1:])]


def _usual_C(rows: int, width: int) -> float:
    """Return about the best C on standardised patch codes, from 250 rows to 42,000."""
    return float(f"{(rows / 600) ** 0.7 / width:.2g}")
