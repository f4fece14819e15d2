"""Every private name of Keras, keras-tuner and TensorFlow that is in use, each with its reason.

`tests/test_internals.py` pins what they do, and that no other module uses any. The last five are
pinned by the tests of clusters, of searches and of exports.
"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import keras
from keras.src.backend.common import global_state

from crn_keras.plumbing.files import write_atomically

if TYPE_CHECKING:
    import grpc
    import keras_tuner


def running[Kind](kind: type[Kind]) -> list[Kind]:
    """Return the models or optimizers in whose name scopes this code runs, outermost first.

    Keras tells a constraint nothing of the optimizer whose averages it must keep contractive, and
    a layer nothing of the model whose weights a `RadiusLoss` or `CertifiedAccuracy` reads.
    """
    scopes = global_state.get_global_attribute("name_scope_stack") or []
    return [scope.caller for scope in scopes if isinstance(scope.caller, kind)]


def logits_behind(outputs: Any) -> Any:
    """Return what went into the softmax or sigmoid that gave `outputs`, or None.

    Probabilities saturate, so neither radii nor an export's scores can be read back from them.
    Keras keeps this for its own cross-entropies, except while JAX traces.
    """
    return getattr(outputs, "_keras_logits", None)


def slot_of(optimizer: keras.optimizers.Optimizer, variable: Any) -> int:
    """Return where a variable was in `build`. `update_step` may get a replica's copy of it."""
    return optimizer._get_variable_index(variable)


def moving_averages(optimizer: Any, variables: list[keras.Variable]) -> list[keras.Variable]:
    """Return the averages that `use_ema` keeps of the variables, or none.

    `fit` ends by copying them into the kernels unchecked, so they have to be projected too.
    """
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    if not (optimizer.use_ema and optimizer.built):
        return []
    return [optimizer._model_variables_moving_average[slot_of(optimizer, v)] for v in variables]


def set_direction(metric: keras.Metric, like: keras.Metric | None = None) -> None:
    """Tell `EarlyStopping` and `ModelCheckpoint` that more is better, or that `like` knows."""
    direction = "up" if like is None else getattr(like, "_direction", None)
    if direction:
        metric._direction = direction


class ReplacesLayers:
    """Mixin for a built model that takes new layers: a layerwise `fit` chooses their sizes."""

    def _lock_state(self) -> None:
        pass

    def forget(self: Any, layer: keras.Layer) -> None:
        self._tracker.untrack(layer)


class BuildsItself:
    """Mixin for a model that makes all its variables before it calls Keras's `fit`.

    Keras would average a batch over the workers of a cluster to make them, which fails.
    """

    def _maybe_symbolic_build(self: Any, *args: Any, **kwargs: Any) -> None:
        if not self.is_on_a_cluster():
            super()._maybe_symbolic_build(*args, **kwargs)  # type: ignore[misc]


class SavesWholeTrials:
    """Mixin for an oracle. keras-tuner writes in place, so a kill could cut its files short."""

    def save(self: Any) -> None:
        write_atomically(Path(self._get_oracle_fname()), json.dumps(self.get_state()))

    def _save_trial(self: Any, trial: keras_tuner.engine.trial.Trial) -> None:
        folder = Path(self._get_trial_dir(trial.trial_id))
        write_atomically(folder / "trial.json", json.dumps(trial.get_state()))


def serve_oracle(oracle: keras_tuner.Oracle, server: grpc.Server) -> None:
    """Answer keras-tuner's workers. Its own chief would wait for ever for one that died."""
    from keras_tuner.src import protos
    from keras_tuner.src.distribute.oracle_chief import OracleServicer

    protos.get_service_grpc().add_OracleServicer_to_server(OracleServicer(oracle), server)


def parse_saved_model(content: bytes) -> Any:
    """Return the message in `saved_model.pb`: only there can an input take any column's name."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    return SavedModel.FromString(content)


def op_definition(name: str) -> Any:
    """Return an op's inputs, attributes and statefulness, or None if there is no such op."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(name)
