"""The linear SVM as a Keras model."""

from functools import partial
from typing import Any

import keras

from crn_keras.losses import SVMLoss
from crn_keras.models.layerwise import LayerwiseModel
from crn_keras.numerics.svm import LOSSES, solve_svm
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import serializable
from crn_keras.stacking.selection import Plan
from crn_keras.stacking.stack import Solve


class SVMLayerwiseModel(LayerwiseModel):
    """A layerwise model whose heads are linear SVMs."""

    def __init__(
        self,
        num_classes: int,
        features: keras.Layer | None,
        seed: int | None,
        C: float | None,
        loss: str,
        tolerance: float,
        max_iterations: int,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, features, seed, **kwargs)
        self.C = None if C is None else arguments.positive("C", C)
        self.svm_loss = arguments.one_of("loss", loss, LOSSES)
        self.tolerance = arguments.positive("tolerance", tolerance)
        self.max_iterations = arguments.integer("max_iterations", max_iterations)
        self.compile()

    def _default_loss(self) -> keras.losses.Loss:
        return SVMLoss(squared=self.svm_loss == "squared_hinge")

    def _solver(self, plan: Plan, roughly: bool = False) -> Solve:
        return partial(
            solve_svm,
            num_classes=self.num_classes,
            C=plan["C"],
            loss=self.svm_loss,
            tolerance=max(self.tolerance, 0.05) if roughly else self.tolerance,
            max_iterations=self.max_iterations,
        )

    def get_config(self) -> dict[str, Any]:
        solver = {name: getattr(self, name) for name in ("C", "tolerance", "max_iterations")}
        return {**super().get_config(), **solver, "loss": self.svm_loss}


@serializable
class LinearSVM(SVMLayerwiseModel):
    """A one-vs-rest linear SVM on the inputs as they are. Its certified radii are exact.

    It minimises `||w||^2 / 2 + C * sum(loss)` for each class, with an unpenalised intercept.

    Args:
        num_classes: Number of classes.
        C: Weight of the summed loss, as in liblinear. None chooses it on held-out rows.
        loss: `"squared_hinge"` or `"hinge"`.
        features: A `PatchCoder` or `VectorCoder` to apply first; `fit` adapts it if need be.
        tolerance: The relative duality gap at which the solver stops.
        max_iterations: The most Newton steps; reaching it gives a `ConvergenceWarning`.
        seed: Fixes the held-out rows.

    Input shape:
        `(batch, ...)`; rows are flattened.

    Output shape:
        `(batch, num_classes)`, also for two classes.

    Example:

    ```python
    svm = LinearSVM(num_classes=10, C=0.1)
    svm.fit(x, y)
    print(crn_keras.certify(svm, x).radius.min())
    ```
    """

    def __init__(
        self,
        num_classes: int,
        *,
        C: float | None = 1.0,
        loss: str = "squared_hinge",
        features: Any = None,
        tolerance: float = 1e-3,
        max_iterations: int = 500,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_classes, features, seed, C, loss, tolerance, max_iterations, **kwargs)

    @property
    def stages(self) -> list[keras.Layer]:
        """What the inputs pass through, in order."""
        return [layer for layer in (self.features, self.flatten, *self.stack.heads) if layer]

    # Files of format 1 hold the weights under this name.
    chain = stages

    def _first_plan(self, rows: int, width: int) -> tuple[Plan, list[str]]:
        return {"depth": 1, "C": self.C or 0.1}, [] if self.C else ["C"]

    def _layers_for(self, plan: Plan, width: int) -> tuple[list[keras.Layer], list[Any]]:
        return [], [None]
