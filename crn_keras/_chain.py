"""A model seen as the sequence of layers that its input passes through."""

from collections.abc import Sequence
from typing import Any

import keras

from crn_keras._callers import calling_object

_TRAINER_METHODS = ("compute_loss", "compute_metrics", "get_metrics_result", "reset_metrics")


class UnknownBoundError(ValueError):
    """The model has a part for which no Lipschitz bound is known."""


def layer_chain(model: Any) -> list[keras.Layer]:
    """Return the layers of `model` in order, with nested models unfolded.

    Raises:
        UnknownBoundError: The layers do not form one chain.
    """
    if isinstance(model, Sequence):
        return [layer for part in model for layer in layer_chain(part)]
    if not isinstance(model, keras.Model):
        return [model]
    # A subclass that overrides `call` may compute anything, whatever layers it lists.
    if type(model).call.__module__.startswith("crn_keras.") and hasattr(model, "chain"):
        return layer_chain(model.chain)
    if type(model).call is keras.Sequential.call:
        return layer_chain(model.layers)
    if isinstance(model, keras.Function) and type(model).call.__module__.startswith("keras."):
        return layer_chain(_operations_in_order(model))
    raise UnknownBoundError(
        f"Model '{model.name}' ({type(model).__name__}) has a `call` method of its own, for which "
        "no Lipschitz bound is known. Expected a `Sequential`, a functional model, a `CRN` or "
        "a `LinearSVM`."
    )


def _operations_in_order(model: keras.Function) -> list[keras.Layer]:
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise UnknownBoundError(f"Expected model '{model.name}' to have one input and one output.")
    operations, tensor = [], model.outputs[0]
    while tensor is not model.inputs[0]:
        operation, node_index, _ = tensor._keras_history
        if isinstance(operation, keras.layers.InputLayer):
            break
        node = operation._inbound_nodes[node_index]
        if len(node.input_tensors) != 1 or node.arguments.kwargs.get("training"):
            raise UnknownBoundError(
                f"No Lipschitz bound is known for layer '{operation.name}' "
                f"({type(operation).__name__}): it has several inputs, or always runs in "
                "training mode."
            )
        operations.append(operation)
        tensor = node.input_tensors[0]
    return operations[::-1]


class WatchesModel:
    """Mixin for a loss or metric that reads the weights of the model that it is compiled into.

    Keras gives neither a reference to its model, and one stored in a config would load as a copy.
    So unless a model is named, it is the one among the callers.
    """

    def watch(self, model: keras.Model | None) -> None:
        # In closures, or Keras would adopt the model's weights as this object's own.
        self.__dict__.update(_named=lambda: model, _last_caller=lambda: None)

    def watched_layers(self) -> list[keras.Layer]:
        caller = calling_object(keras.Model, _TRAINER_METHODS)
        model = self.__dict__["_named"]() or caller or self.__dict__["_last_caller"]()
        if model is None:
            raise ValueError(
                f"`{type(self).__name__}` reads the model's weights. Compile it into a model, or "
                "pass `model=model` to use it in a loop of your own."
            )
        self.__dict__["_last_caller"] = lambda: model
        return layer_chain(model)
