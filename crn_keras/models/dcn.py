"""The Deep Convex Network."""

from functools import partial
from typing import Any

import keras

from crn_keras.layers import RandomFeatures, Standardization
from crn_keras.models.layerwise import LayerwiseModel
from crn_keras.numerics.svm import solve_least_squares
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import serializable
from crn_keras.stacking.selection import MOST_DEPTH, Plan
from crn_keras.stacking.stack import Solve


@serializable
class DCN(LayerwiseModel):
    """Stacked modules of one sigmoid layer and a least-squares output: R2SVM's comparator.

    Each module sees the standardised input and the outputs of all earlier ones. The sigmoid layers
    are random and stay so; there is no fine-tuning.

    Args:
        num_classes: Number of classes.
        depth: Number of modules. None chooses up to 30 on held-out rows.
        hidden_units: Width of each sigmoid layer.
        C: Weight of the summed squared error. None chooses it on held-out rows.
        gain: The spread of the sigmoids' inputs. None chooses it on held-out rows.
        features: A `PatchCoder` or `VectorCoder` to apply first; `fit` adapts it if need be.
        seed: Fixes the sigmoid layers and the held-out rows.

    Input shape:
        `(batch, ...)`; rows are flattened.

    Output shape:
        `(batch, num_classes)`, also for two classes.

    Example:

    ```python
    DCN(10, depth=3, hidden_units=128, C=1.0, gain=1.0).fit(x, y)
    ```

    Reference:
        Deng and Yu, "Deep Convex Net: A Scalable Architecture for Speech Pattern Classification",
        Interspeech 2011.
    """

    _options = ("depth", "hidden_units", "C", "gain")

    def __init__(
        self,
        num_classes: int,
        *,
        depth: int | None = None,
        hidden_units: int = 1024,
        C: float | None = None,
        gain: float | None = None,
        features: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, features, seed, **kwargs)
        self.depth = None if depth is None else arguments.integer("depth", depth)
        self.hidden_units = arguments.integer("hidden_units", hidden_units)
        self.C = None if C is None else arguments.positive("C", C)
        self.gain = None if gain is None else arguments.positive("gain", gain)
        self.compile()

    def _first_plan(self, rows: int, width: int) -> tuple[Plan, list[str]]:
        plan = {"depth": self.depth or MOST_DEPTH, "C": self.C or 1.0, "gain": self.gain or 2.0}
        return plan, [name for name in plan if not getattr(self, name)]

    def _layers_for(self, plan: Plan, width: int) -> tuple[list[keras.Layer], list[Any]]:
        seeds = arguments.seeds_from(self.seed, plan["depth"])
        module = partial(RandomFeatures, self.hidden_units, plan["gain"], activation="sigmoid")
        modules = [module(seed=seed, dtype="float32") for seed in seeds]
        return [Standardization(dtype="float32")], modules

    def _solver(self, plan: Plan, roughly: bool = False) -> Solve:
        return partial(solve_least_squares, num_classes=self.num_classes, C=plan["C"])
