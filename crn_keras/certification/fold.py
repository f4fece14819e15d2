"""The fold that carries a `Bound` from a graph's inputs to any of its tensors."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import KerasTensor, tree

from crn_keras.certification.bound import Bound
from crn_keras.certification.rules import RULES
from crn_keras.certification.rules.affine import centre_of
from crn_keras.graph import Cast, Graph, Step, UnknownBoundError


class InputError(NamedTuple):
    """Each value `z` of an input is within `relative * |z| + absolute` of what the user means.

    `absolute` has a number for each value, or is 0. An error that `is_coarse` is as large as the
    spacing of float32 values, so an input may not have the features that `certify` gives it.
    """

    relative: float = 0.0
    absolute: np.ndarray | float = 0.0
    is_coarse: bool = False


EXACT_INPUTS = InputError()


def centres_of(graph: Graph) -> list[np.ndarray]:
    """Return, flat, the point of each input from which distances `d` are measured.

    Any point is sound. That which the model itself subtracts keeps the allowance small.
    """
    centres = []
    for tensor in graph.inputs:
        if None in tensor.shape[1:]:
            raise ValueError(
                f"A bound depends on the size of the input, which the model leaves open: "
                f"{tensor.shape}. Give the shape of a row, or build the model for one."
            )
        centre = np.zeros(math.prod(tensor.shape[1:]))
        for step in graph.first_steps(tensor):
            found = centre_of(step.operation, step.inputs[0].shape[1:])
            centre = centre if found is None or found.size != centre.size else found.ravel()
        centres.append(centre)
    return centres


def bound_of(
    graph: Graph,
    tensor: KerasTensor,
    input_error: InputError = EXACT_INPUTS,
    start: tuple[Step, Bound] | None = None,
) -> Bound:
    """Return the bound of one of the graph's tensors, from the weights as they are now.

    With `start`, a step that all paths lead through has that bound, in place of its rule's.

    Raises:
        UnknownBoundError: A step on the way has no rule. The message names it.
    """
    bounds = {}
    for given, centre, gains in zip(
        graph.inputs, centres_of(graph), np.eye(len(graph.inputs)), strict=True
    ):
        offset = float(np.linalg.norm(centre))
        error = input_error.relative * np.array([1.0, offset])
        error[1] += np.linalg.norm(input_error.absolute)
        bounds[id(given)] = Bound(given.shape[1:], "exact", gains, offset, error, centre=centre)
    # Weights that are not finite end as a bound that is not, and so as radius 0.
    with np.errstate(all="ignore"):
        for step in graph.steps_to(tensor):
            results = tree.flatten(start[1] if start and step is start[0] else _after(step, bounds))
            for output, result in zip(tree.flatten(step.output), results, strict=True):
                bounds[id(output)] = replace(result, shape=output.shape[1:])
    return bounds[id(tensor)]


def _after(step: Step, bounds: dict[int, Bound]) -> Any:
    operation = step.operation

    def bound_for(argument: Any) -> Any:
        if not isinstance(argument, KerasTensor):
            return argument
        x = bounds[id(argument)]
        autocasts = getattr(operation, "autocast", False) and x.is_float
        return x.cast(operation.compute_dtype) if autocasts else x

    if step.options.get("training"):
        raise unknown(operation, "`training=True` at every call")
    rule = _cast if isinstance(operation, Cast) else RULES.get(type(operation))
    if rule is None:
        raise unknown(operation)
    options = {
        name: value
        for name, value in step.options.items()
        if name != "training" and any(part is not None for part in tree.flatten(value))
    }
    try:
        if "mask" in options:
            raise UnknownBoundError("a mask")
        arguments, options = tree.map_structure(bound_for, (step.arguments, options))
        result = rule(operation, *arguments, **options)
    except UnknownBoundError as error:
        raise unknown(operation, str(error)) from None
    if not all(isinstance(part, Bound) for part in tree.flatten(result)):
        raise ValueError(
            f"Expected the rule for {type(operation).__name__} to return a `Bound`, such as "
            f"`inputs.through(slope)`. Received: {result!r}"
        )
    return result


def _cast(cast: Cast, x: Bound) -> Bound:
    if cast.floats_only and not x.is_float:
        return x
    # An integer wraps beyond its range, and only the user's own values can be checked against that.
    return (
        x.truncated(cast.dtype) if cast.is_outermost and "int" in cast.dtype else x.cast(cast.dtype)
    )


def unknown(operation: keras.Operation | Cast, detail: str = "") -> UnknownBoundError:
    hint = "" if detail else " `crn_keras.certification.register_bound` adds a rule."
    return UnknownBoundError(
        f"No Lipschitz bound is known for layer '{operation.name}' ({type(operation).__name__})"
        f"{f' with {detail}' if detail else ''}, so the model cannot be certified.{hint}"
    )
