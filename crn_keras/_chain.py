"""A model seen as the sequence of layers that its input passes through."""

from collections.abc import Sequence
from typing import Any

import keras


def layer_chain(model: Any) -> list[keras.Layer]:
    """Return the layers of `model` in order, with nested models unfolded.

    Raises:
        ValueError: The model is not built, or its layers do not form one chain.
    """
    if isinstance(model, Sequence):
        return [layer for part in model for layer in layer_chain(part)]
    if hasattr(model, "chain"):
        return layer_chain(model.chain)
    if not isinstance(model, keras.Model):
        return [model]
    # A subclass that overrides `call` may compute anything, whatever layers it lists.
    if type(model).call is keras.Sequential.call:
        return layer_chain(model.layers)
    if isinstance(model, keras.Function) and type(model).call.__module__.startswith("keras."):
        return layer_chain(_operations_in_order(model))
    raise ValueError(
        f"Model '{model.name}' ({type(model).__name__}) has a `call` method of its own, for which "
        "no Lipschitz bound is known. Expected a `Sequential`, a functional model or one of "
        "`crn_keras.models`."
    )


def _operations_in_order(model: keras.Function) -> list[keras.Layer]:
    if len(model.inputs) != 1 or len(model.outputs) != 1:
        raise ValueError(f"Expected model '{model.name}' to have one input and one output.")
    operations, tensor = [], model.outputs[0]
    while tensor is not model.inputs[0]:
        operation, node_index, _ = tensor._keras_history
        if isinstance(operation, keras.layers.InputLayer):
            break
        node = operation._inbound_nodes[node_index]
        if len(node.input_tensors) != 1 or node.arguments.kwargs.get("training"):
            raise ValueError(
                f"No Lipschitz bound is known for layer '{operation.name}' "
                f"({type(operation).__name__}): it has several inputs, or always runs in "
                "training mode."
            )
        operations.append(operation)
        tensor = node.input_tensors[0]
    return operations[::-1]


class WatchesModel:
    """Mixin for a loss or metric that reads the weights of the model that it is compiled into.

    The layers are stored in the config by reference: within one saved file, Keras restores an
    object that is named twice as one object. A `CRN` instead attaches itself in `compile`.
    """

    _attached_by_model = False

    def watch(self, model: Any, *, attached_by_model: bool = False) -> None:
        # Hidden from Keras's tracking, which would adopt the weights and store them twice.
        layers = () if model is None else tuple(layer_chain(model))
        vars(self).update(_watched=lambda: layers, _attached_by_model=attached_by_model)

    @property
    def is_watching(self) -> bool:
        return bool(vars(self)["_watched"]())

    def watched_layers(self) -> tuple[Any, ...]:
        if not self.is_watching:
            raise ValueError(
                f"`{type(self).__name__}` reads the model's weights. Pass `model=model`; only a "
                "`CRN` attaches itself."
            )
        return vars(self)["_watched"]()

    def model_config(self) -> dict[str, Any]:
        if self._attached_by_model or not self.is_watching:
            return {"model": None}
        return {"model": keras.saving.serialize_keras_object(list(self.watched_layers()))}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = {**config, "model": keras.saving.deserialize_keras_object(config["model"])}
        return cls(**config)
