"""How a loss or metric finds the model whose scores it is given."""

import threading
import weakref

import keras

from crn_keras.runtime.backend import never_compiled
from crn_keras.runtime.internals import running

_latest = threading.local()
# JAX's steps call a model's layers without entering the model, so each layer remembers its models.
_models_of: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


@never_compiled
def note_pass(layer: keras.Layer) -> None:
    """Record, from a layer's `call` or for a model, where the next scores can come from."""
    models = [layer] if isinstance(layer, keras.Model) else running(keras.Model)
    now = [weakref.ref(model) for model in models]
    before = [model for model in _models_of.get(layer, []) if model() and model not in now]
    _latest.models = _models_of[layer] = now + before


class WatchesModel:
    """Mixin for a loss or metric that reads the weights of the model that it is compiled into.

    Keras gives neither a reference to its model, and one stored in a config would load as a copy.
    So the model is the latest to have run that holds this object, or else the one that was named.
    """

    def watch(self, named: keras.Model | None) -> None:
        # In a closure, or Keras would adopt the model's weights as this object's own.
        self.named_model = lambda: named

    @never_compiled
    def running_model(self) -> keras.Model:
        """Return the model behind the scores that have just been computed."""
        for reference in getattr(_latest, "models", []):
            if (model := reference()) and self.is_compiled_into(model):
                return model
        if (named := self.named_model()) is None:
            raise ValueError(
                f"`{type(self).__name__}` reads the model's weights. Pass it `model=model`, or "
                "compile it into a model that has an `SVMHead` or a `ContractiveDense`."
            )
        return named

    def is_compiled_into(self, model: keras.Model) -> bool:
        if not model.compiled:
            return False
        metrics = [metric for group in model.metrics for metric in getattr(group, "metrics", [])]
        return any(part is self for part in (*keras.tree.flatten(model.loss), *metrics))
