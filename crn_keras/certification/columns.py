"""A model's columns, and what a tolerance means for them."""

import contextlib
import math
from typing import Any

import keras
import numpy as np

from crn_keras.certification.forward import classifier_of
from crn_keras.graph import Cast, Graph, Step, UnknownBoundError, all_layers, declared_inputs
from crn_keras.layers import ColumnCurves
from crn_keras.numerics.boxes import Box, box_for, numbered_columns, tolerance_or_box


def leading_curves(graph: Graph) -> Step | None:
    """Return the step of the `ColumnCurves` that alone read the model's input, in float32."""
    first = graph.first_steps(graph.inputs[0])
    if len(graph.inputs) > 1 or [type(step.operation) for step in first] != [ColumnCurves]:
        return None
    *before, step = graph.steps_to(first[0].output)
    dtypes = {
        each.operation.dtype if isinstance(each.operation, Cast) else each.operation.compute_dtype
        for each in before
    }
    is_training = any(each.options.get("training") for each in (*before, step))
    return step if dtypes <= {"float32", "float64"} and not is_training else None


def categories_of(model: keras.Model) -> tuple[int, ...]:
    """Return how many codes each of a bare model's last columns has, if it takes any as codes."""
    if any(isinstance(layer, ColumnCurves) for layer in all_layers(model)):
        with contextlib.suppress(UnknownBoundError):
            step = leading_curves(Graph(model))
            return tuple(step.operation.categories) if step else ()
    return ()


def movable_features(model: keras.Model) -> np.ndarray:
    """Return 1 for the features that a radius is about, and 0 for those that it holds fixed."""
    if classifier_of(model) is not model:
        return model.encoder.movable_features()
    fixed = len(categories_of(model))
    return np.repeat([1, 0], [_width_of(model) - fixed, fixed]) if fixed else np.ones(1)


def tolerance_of(model: keras.Model, given: Any = None) -> Any:
    """Return the given tolerance, checked, or else the model's own if it has one."""
    if given is not None:
        return tolerance_or_box(given)
    # That of a layerwise model is a number, and its solver's.
    own = getattr(model, "tolerance", None)
    return own if isinstance(own, dict | Box) else None


def box_of(model: keras.Model, tolerance: Any = None) -> Box | None:
    """Return the box of a tolerance, or else of the model's own if it has one."""
    if (tolerance := tolerance_of(model, tolerance)) is None:
        return None
    if classifier_of(model) is not model:
        return model.encoder.box(tolerance)
    width = _width_of(model)
    return box_for(tolerance, numbered_columns(width, categories_of(model)), width)


def needed_box(model: keras.Model, tolerance: Any) -> Box:
    if (box := box_of(model, tolerance)) is None:
        raise ValueError("The model was trained without a tolerance. Pass `tolerance`.")
    return box


def _width_of(model: keras.Model) -> int:
    shapes = [tensor.shape[1:] for tensor in keras.tree.flatten(declared_inputs(model))]
    if len(shapes) > 1 or None in shapes[0] or not shapes[0]:
        raise ValueError(
            f"A tolerance needs a built model with one input of fixed shape. Received: {shapes}"
        )
    return math.prod(shapes[0])
