"""A Keras model as a flat list of operations, with nested models unfolded and casts spelled out."""

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
from keras import KerasTensor, layers, tree

from crn_keras.layers import Jitter

Shape = tuple[int, ...]

ACTIVE_ONLY_IN_TRAINING = (
    Jitter,
    layers.ActivityRegularization,
    layers.AlphaDropout,
    layers.Dropout,
    layers.GaussianDropout,
    layers.GaussianNoise,
    layers.RandomBrightness,
    layers.RandomContrast,
    layers.RandomFlip,
    layers.RandomRotation,
    layers.RandomTranslation,
    layers.RandomZoom,
    layers.SpatialDropout1D,
    layers.SpatialDropout2D,
    layers.SpatialDropout3D,
)
_KEEP_VALUES = (layers.Flatten, layers.Reshape, *ACTIVE_ONLY_IN_TRAINING)


class UnknownBoundError(ValueError):
    """The model has a part for which no Lipschitz bound is known."""


@dataclass(frozen=True)
class Cast:
    """What Keras does to a tensor on its way into a model.

    Attributes:
        floats_only: A policy leaves integers as they are; an `Input` converts them too.
        is_outermost: Whether this is the outermost model's `Input`, which gets the user's values.
    """

    name: str
    dtype: str
    floats_only: bool = False
    is_outermost: bool = False


class Step(NamedTuple):
    """One call of a layer, a `keras.ops` operation, a model that cannot be unfolded, or a `Cast`.

    Tensors are `KerasTensor`s that stand for a batch of any size.
    """

    operation: Any
    arguments: tuple
    options: dict[str, Any]
    output: Any

    @property
    def inputs(self) -> list[KerasTensor]:
        return _tensors_in((self.arguments, self.options))


class Graph:
    """The steps that lead from a model's inputs to its one output, each after those that it needs.

    Args:
        model: A built model.
        shapes: The shape of one row of each input. The default is what the model declares.

    Raises:
        UnknownBoundError: The model has a `call` of its own, or several outputs.
    """

    def __init__(self, model: keras.Model, shapes: Sequence[Shape] | None = None) -> None:
        if not model.built:
            raise ValueError("The model has no weights yet. Build or train it first.")
        if not can_unfold(model):
            raise UnknownBoundError(
                f"Model '{model.name}' ({type(model).__name__}) computes in a way of its own, for "
                "which no Lipschitz bound is known. Expected a `Sequential`, a functional model, "
                "a `CRN` or a `LinearSVM`."
            )
        shapes = shapes or [tensor.shape[1:] for tensor in tree.flatten(declared_inputs(model))]
        self.inputs = [KerasTensor((None, *shape)) for shape in shapes]
        self._makers: dict[int, Step] = {}
        self._outermost = id(model)
        self.steps: list[Step] = []
        # `predict` converts arrays of floats before the model sees them.
        cast = Cast(model.name, keras.config.floatx())
        outputs = self._add_model(model, [self._add_cast(cast, tensor) for tensor in self.inputs])
        if len(tree.flatten(outputs)) != 1:
            raise UnknownBoundError(f"Expected model '{model.name}' to have one output.")
        self.output = tree.flatten(outputs)[0]
        self.steps = self.steps_to(self.output)

    def maker(self, tensor: KerasTensor) -> Step:
        """Return the step that gives `tensor`, which is not an input."""
        return self._makers[id(tensor)]

    def steps_to(self, tensor: KerasTensor) -> list[Step]:
        """Return the steps that `tensor` depends on."""
        wanted, needed = {id(tensor)}, []
        for step in reversed(self.steps):
            if wanted.intersection(map(id, tree.flatten(step.output))):
                wanted.update(map(id, step.inputs))
                needed.append(step)
        return needed[::-1]

    def first_steps(self, tensor: KerasTensor) -> list[Step]:
        """Return the steps that predict from the values of `tensor`, at most cast and reshaped."""
        same, found = {id(tensor)}, []
        for step in self.steps:
            if same.intersection(map(id, step.inputs)):
                if type(step.operation) in (Cast, *_KEEP_VALUES):
                    same.add(id(step.output))
                else:
                    found.append(step)
        return found

    def _add(self, operation: Any, arguments: tuple, options: dict[str, Any]) -> Any:
        if not arguments and "inputs" in options:
            options = dict(options)
            arguments = (options.pop("inputs"),)
        if can_unfold(operation) and not (options.get("training") or _tensors_in(options)):
            return self._add_model(operation, in_input_order(operation, arguments[0]))
        outputs = operation.compute_output_spec(*arguments, **options)
        return self._record(Step(operation, arguments, options, _fresh_tensors(outputs)))

    def _add_cast(self, cast: Cast, tensor: KerasTensor, shape: Any = None) -> KerasTensor:
        dtype = tensor.dtype if cast.floats_only and "int" in tensor.dtype else cast.dtype
        return self._record(Step(cast, (tensor,), {}, KerasTensor(shape or tensor.shape, dtype)))

    def _record(self, step: Step) -> Any:
        self.steps.append(step)
        self._makers.update(dict.fromkeys(map(id, tree.flatten(step.output)), step))
        return step.output

    def _add_model(self, model: keras.Model, tensors: list[KerasTensor]) -> Any:
        is_functional = isinstance(model, keras.Function)
        if model.autocast and not is_functional:
            policy = Cast(model.name, model.compute_dtype, floats_only=True)
            tensors = [self._add_cast(policy, tensor) for tensor in tensors]
        for place, declared in enumerate(() if _has_stages(model) else model.inputs):
            cast = Cast(declared.name, declared.dtype, is_outermost=id(model) == self._outermost)
            shape = _in_rank_of(declared, tensors[place])
            tensors[place] = self._add_cast(cast, tensors[place], shape)
        if is_functional:
            return self._add_functional(model, tensors)
        parts = model.stages if _has_stages(model) else model.layers
        return functools.reduce(lambda x, layer: self._add(layer, (x,), {}), parts, tensors[0])

    def _add_functional(self, model: keras.Model, tensors: list[KerasTensor]) -> Any:
        """Cloning is Keras's public way to visit every call, so this makes a hollow clone."""
        hollow_inputs = [keras.Input((), name=f"input_{n}") for n in range(len(tensors))]
        ours = dict(zip(map(id, hollow_inputs), tensors, strict=True))

        def visit(operation: Any, *arguments: Any, **options: Any) -> Any:
            call = tree.map_structure(lambda part: ours.get(id(part), part), (arguments, options))
            outputs = self._add(operation, *call)
            hollow = _Hollow(outputs, f"step_{len(ours)}")(_tensors_in((arguments, options)))
            ours.update(zip(map(id, tree.flatten(hollow)), tree.flatten(outputs), strict=True))
            return hollow

        # Without the model's class and compilation, which a clone would repeat.
        plain = keras.Model(model.inputs, model.outputs, name=model.name)
        clone = keras.models.clone_model(plain, hollow_inputs, lambda layer: layer, visit)
        outputs = [ours[id(tensor)] for tensor in clone.outputs]
        return outputs if len(outputs) > 1 else outputs[0]


class _Hollow(keras.Operation):
    """Holds a call's place in a clone, so that the user's layers stay as they are."""

    def __init__(self, outputs: Any, name: str) -> None:
        super().__init__(name=name)
        self.outputs = outputs

    def compute_output_spec(self, inputs: list[KerasTensor]) -> Any:
        return _fresh_tensors(self.outputs)


def declared_inputs(model: keras.Model) -> Any:
    """Return a `KerasTensor` for each input, arranged as the model takes them."""
    if isinstance(model, keras.Function):
        return model.input
    if getattr(model, "inputs", None):
        return model.inputs[0]
    shape = getattr(model, "input_shape", None) or (model.get_build_config() or {}).get(
        "input_shape"
    )
    # Nothing more is known of a subclass than the shape that it was built for.
    return KerasTensor((None, *shape[1:]) if shape and not tree.is_nested(shape[0]) else (None,))


def all_layers(model: keras.Layer) -> Iterator[keras.Layer]:
    """Yield the layers of a model, and of the models within it."""
    for layer in getattr(model, "layers", []):
        yield layer
        yield from all_layers(layer)


def in_input_order(model: keras.Model, values: Any) -> list[Any]:
    """Return one value for each of the model's inputs, from a value, a list or a dict by name."""
    declared = declared_inputs(model)
    paths, tensors = zip(*tree.flatten_with_path(declared), strict=True)
    if isinstance(values, Mapping):
        paths = paths if isinstance(declared, Mapping) else tuple((each.name,) for each in tensors)
        if absent := [path[0] for path in paths if path[0] not in values]:
            raise ValueError(f"Expected the inputs {absent} too. Received: {list(values)}")
        return [functools.reduce(operator.getitem, path, values) for path in paths]
    if len(tensors) == 1:
        is_wrapped = isinstance(values, list | tuple) and len(values) == 1
        is_wrapped = is_wrapped and getattr(values[0], "ndim", 0) == len(tensors[0].shape)
        return [values[0] if is_wrapped else values]
    if len(flat := tree.flatten(values)) != len(tensors):
        names = [tensor.name for tensor in tensors]
        raise ValueError(f"Expected an array for each of the inputs {names}. Received: {len(flat)}")
    return flat


def can_unfold(model: Any) -> bool:
    """A subclass that overrides one of these methods may compute anything, whatever it lists."""
    if not isinstance(model, keras.Model):
        return False
    home = "crn_keras." if _has_stages(model) else "keras."
    return (
        bool(_has_stages(model) or getattr(model, "inputs", None))
        and type(model).call.__module__.startswith(home)
        and type(model).__call__ is keras.Model.__call__
        and type(model).predict_step is keras.Model.predict_step
    )


def _has_stages(model: keras.Model) -> bool:
    """Our own subclasses list, as `stages`, the layers that their `call` applies in turn."""
    return hasattr(type(model), "stages")


def _in_rank_of(declared: KerasTensor, tensor: KerasTensor) -> tuple:
    """An `Input` adds or drops a last axis of size 1."""
    return (*tensor.shape, 1)[: len(declared.shape)]


def _fresh_tensors(tensors: Any) -> Any:
    return tree.map_structure(lambda tensor: KerasTensor(tensor.shape, tensor.dtype), tensors)


def _tensors_in(structure: Any) -> list[KerasTensor]:
    return [part for part in tree.flatten(structure) if isinstance(part, KerasTensor)]
