"""The Contractive Rectifier Network."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from crn_keras.callbacks import SVDProjection
from crn_keras.certification.rescaling import scale_to_unit_margin
from crn_keras.constraints import contractive_kernels
from crn_keras.descent import recipes
from crn_keras.descent.grouping import GROUPED_STEPS, can_group_steps
from crn_keras.descent.projecting import ProjectsBetweenSteps
from crn_keras.descent.schedules import CosineDecay, StepDecay
from crn_keras.distribution.multi_worker import MultiWorkerFit
from crn_keras.distribution.strategies import measure_batch, strategy_scope
from crn_keras.feeding.reading import check_row_shape
from crn_keras.feeding.sources import is_same_layout
from crn_keras.feeding.survey import Survey
from crn_keras.feeding.training_data import TrainingData, training_data
from crn_keras.graph import UnknownBoundError
from crn_keras.layers import ColumnCurves, InputScaling, Jitter, SVMHead
from crn_keras.models.bodies import checked_body, dense_body, first_layer_of
from crn_keras.models.classifier import Classifier
from crn_keras.numerics.neighbours import class_gap
from crn_keras.optimizers import TangentOptimizer
from crn_keras.plumbing import arguments
from crn_keras.runtime.backend import Tensor, serializable


@serializable
class CRN(ProjectsBetweenSteps, MultiWorkerFit, Classifier):
    """A contractive body under a linear SVM, compiled and projecting by default.

    The first `fit` centres and scales the inputs and, if `radius` is None, chooses the target
    radius from the data. Options left at None take the recipe's value.

    Args:
        num_classes: Number of classes.
        hidden_units: Width of each hidden layer. The default is `(512, 256)`.
        body: A Keras model with one input and one output, in place of the dense layers and the
            options that describe them: `hidden_units`, `activation`, `contractive` and
            `scale_inputs`. It gets the inputs as they are; if it starts with an `InputScaling` or
            `ColumnCurves`, the first `fit` adapts that. The radius is true of any body that has a
            bound, and near its target if the body is contractive.
        radius: The certified radius to train for, in the units of the input. Larger radii cost
            clean accuracy.
        radius_share: Without `radius`, the target is this share of half the typical distance from
            a row to the nearest of another class. The default is 0.2.
        softness: Width of the corner of the `"radius"` objective, as a share of the radius. The
            default is 0.25; a smaller one certifies more rows at the target itself.
        saturation: For the same objective: gives up on hopeless rows; see `RadiusLoss`.
        jitter: The share of training images to move by up to one pixel each way.
        recipe: `"default"`; `"paper"` (ReLU, hinge with C = 1, SGD, projection once an epoch, raw
            inputs); or the paper's baselines `"unconstrained_svm"` and `"unconstrained_softmax"`.
        activation: `"maxmin"`, `"relu"` or `"linear"`.
        objective: `"radius"`, `"hinge"`, `"squared_hinge"`, `"crammer_singer"`, `"hard_margin"` or
            `"softmax"`.
        C: Weight of the mean slack, for the three hinge objectives.
        contractive: Whether the hidden layers are constrained.
        projection: When to project; see `SVDProjection`. With `"auto"`, the tangent methods need
            it only once an epoch.
        scale_inputs: Whether to centre and scale the inputs.
        method: `"tangent_adam"` or `"tangent_muon"`, with cosine decay over each `fit`, or `"sgd"`,
            with momentum 0.9 and a tenth of the rate after every 20 epochs.
        learning_rate: The initial rate.
        refresh_every: For `TangentAdam`. A higher rate needs more frequent refreshes.
        seed: Fixes the initial weights and the order of rows. None draws it from the generator
            that `keras.utils.set_random_seed` seeds.

    Input shape:
        `(batch, ...)`. The default body flattens the rows.

    Output shape:
        `(batch, num_classes)`, also for two classes.

    Example:

    ```python
    crn = CRN(num_classes=10, hidden_units=(64,), radius=4.0)
    crn.fit(x, y, epochs=5, batch_size=64)
    certificate = crn_keras.certify(crn, x)
    ```

    Reference:
        An et al., "Contractive Rectifier Networks for Nonlinear Maximum Margin Classification",
        ICCV 2015.
    """

    body: Any
    radius: float | None
    learning_rate: float
    # Rows can have a weight for each of this many.
    members = 1
    _new_emphasis: Any = None
    steps_per_execution: int

    def __init__(
        self,
        num_classes: int,
        hidden_units: Sequence[int] | None = None,
        *,
        body: keras.Model | None = None,
        radius: float | None = None,
        radius_share: float | None = None,
        softness: float | None = None,
        saturation: float | None = None,
        jitter: float = 0.0,
        recipe: str = "default",
        activation: str | None = None,
        objective: str | None = None,
        C: float | None = None,
        contractive: bool | None = None,
        projection: int | str | None = None,
        scale_inputs: bool | None = None,
        method: str | None = None,
        learning_rate: float | None = None,
        refresh_every: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_classes = arguments.integer("num_classes", num_classes, minimum=2)
        self.recipe, self.seed = recipe, arguments.seed(seed)
        self.jitter = jitter and arguments.positive("jitter", jitter, most=1)
        options = recipes.resolved(
            recipe,
            body is not None,
            hidden_units=hidden_units,
            radius=radius,
            radius_share=radius_share,
            softness=softness,
            saturation=saturation,
            activation=activation,
            objective=objective,
            C=C,
            contractive=contractive,
            projection=projection,
            scale_inputs=scale_inputs,
            method=method,
            learning_rate=learning_rate,
            refresh_every=refresh_every,
        )
        for name, value in options.items():
            setattr(self, name, value)
        # Rounding raw inputs to half precision would come before their centring.
        self.autocast = False
        self.body = body if body is None else checked_body(body)
        self.compile()

    def build(self, input_shape: tuple) -> None:
        self.input_shape = (None, *input_shape[1:])
        *seeds, head_seed = arguments.seeds_from(self.seed, len(self.hidden_units or ()) + 1)
        if self.body is None:
            options = {"seeds": seeds, "contractive": self.contractive, "dtype": self.dtype_policy}
            self.body = dense_body(input_shape[1:], self.hidden_units, self.activation, **options)
        elif getattr(self.body, "inputs", None) and all(self.body.inputs[0].shape[1:]):
            self.input_shape = (None, *self.body.inputs[0].shape[1:])
        self._check_rows(input_shape[1:])
        self.shaping = keras.layers.Reshape(self.input_shape[1:], dtype="float32")
        if self.jitter:
            self.moves = Jitter(self.jitter, seed=self.seed)
        self.flatten = keras.layers.Flatten(dtype="float32")
        initializer = keras.initializers.GlorotUniform(seed=head_seed)
        self.head = SVMHead(
            self.num_classes, self.C, kernel_initializer=initializer, dtype="float32"
        )
        self.call(keras.KerasTensor(self.input_shape))

    @property
    def stages(self) -> list[keras.Layer]:
        """What the inputs pass through, in order."""
        moves = [self.moves] if self.jitter else []
        return [self.shaping, *moves, self.body, self.flatten, self.head]

    @property
    def chain(self) -> list[keras.Layer]:
        """Files of format 1 hold the weights under this name, where Keras then finds them."""
        return [*self.body.layers, self.head]

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        self._check_rows(inputs.shape[1:])
        for layer in self.stages:
            inputs = layer(inputs)
        return inputs

    def _check_rows(self, shape: Sequence[int]) -> None:
        check_row_shape(shape, self.input_shape[1:])
        if self.hidden_units is None and not is_same_layout(shape, self.input_shape[1:]):
            raise ValueError(
                f"Expected rows of shape {self.input_shape[1:]}. Received: shape={tuple(shape)}"
            )

    def compile(self, optimizer: Any = None, loss: Any = None, **kwargs: Any) -> None:
        """Configure training as `keras.Model.compile` does; what is left out keeps the recipe's."""
        self._own_optimizer, self._own_loss = optimizer is None, loss is None
        if optimizer is None:
            optimizer = self._new_optimizer()
        if loss is None:
            loss = recipes.make_loss(
                self.objective, self.radius, softness=self.softness, saturation=self.saturation
            )
        super().compile(optimizer, loss, **kwargs)

    def _new_optimizer(self) -> keras.optimizers.Optimizer:
        return recipes.make_optimizer(self.method, self.learning_rate, self.refresh_every)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Train as `keras.Model.fit` does, with the projection and the learning-rate schedule.

        Labels may be integer, one-hot or -1/+1. `class_weight` and `sample_weight` multiply. With
        `steps_per_epoch`, arrays repeat as needed. A memory-mapped array is read a window at a
        time. With `shuffle`, a finite dataset that is sorted by class is copied and shuffled.

        Raises:
            ValueError: A feature is not finite or a label is out of range. No weight has changed.
        """
        steps_done = max(
            int(ops.convert_to_numpy(self.optimizer.iterations)),
            initial_epoch * (steps_per_epoch or 0),
        )
        data = training_data(
            (x, y, sample_weight),
            self.num_classes,
            batch_size=batch_size,
            validation_split=validation_split,
            validation_data=validation_data,
            class_weight=class_weight,
            seed=self.seed if shuffle else None,
            steps_per_epoch=steps_per_epoch,
            steps_done=steps_done,
            members=self.members,
            is_jit_compiled=self.jit_compile,
        )
        with strategy_scope(self):
            self._adapt(data)
            self._make_state(data.survey)

        callbacks = keras.tree.flatten(callbacks or [])
        callbacks = [*self._own_callbacks(callbacks, data.survey.batches), data.counter, *callbacks]
        kwargs.setdefault("validation_batch_size", data.batch_size)
        compiled_steps = self.steps_per_execution
        if can_group_steps(self, callbacks, steps_per_epoch, kwargs.get("validation_steps")):
            self.steps_per_execution = GROUPED_STEPS
        try:
            history = super().fit(
                data.batches,
                epochs=epochs,
                verbose=verbose,
                callbacks=callbacks,
                validation_data=data.validation,
                shuffle=False,
                class_weight=data.class_weight,
                initial_epoch=initial_epoch,
                steps_per_epoch=steps_per_epoch,
                **kwargs,
            )
        except KeyboardInterrupt:
            if keras.backend.backend() == "jax":
                self.jax_state_sync()
            self.restore_contraction()
            raise
        finally:
            self.steps_per_execution = compiled_steps
        if data.arrays and self.objective == "hard_margin":
            with contextlib.suppress(UnknownBoundError):
                scale_to_unit_margin(self, *data.arrays[:2])
        return history

    def _adapt(self, data: TrainingData) -> None:
        found = data.survey
        if not self.built:
            self.build(found.rows.shape)
        self._check_rows(found.rows.shape[1:])
        rows, unit = found.rows.reshape(len(found.rows), -1), 1.0
        if self.scale_inputs is not False and (scaling := first_layer_of(self.body, InputScaling)):
            if not scaling.is_adapted or self._new_emphasis is not None:
                scaling.adapt(rows, 1.0 if self._new_emphasis is None else self._new_emphasis)
            self._new_emphasis, unit = None, 1 / float(scaling.scale.numpy())
        if (curves := first_layer_of(self.body, ColumnCurves)) and not curves.is_adapted:
            x, labels = data.arrays[:2] or (rows, found.labels)
            curves.adapt(x.reshape(len(x), -1), labels)
        if self.objective == "radius" and self.radius is None:
            self._aim_at(self.radius_share * (class_gap(rows, found.labels) or unit))

    def _make_state(self, found: Survey) -> None:
        """Create the variables of the optimizer and metrics, or TensorFlow traces twice."""
        if not self.optimizer.built:
            self.optimizer.build(self.trainable_variables)
        if keras.backend.backend() == "tensorflow" and self.train_function is None:
            labels = ops.convert_to_tensor(found.first_labels)
            measure_batch(self, labels, ops.zeros((len(labels), self.num_classes)), None)

    def _aim_at(self, radius: float) -> None:
        self.radius = radius
        if self._own_loss:
            self.loss.radius = radius
            if keras.backend.backend() == "jax":
                self.train_function = self.test_function = None

    @property
    def can_restart(self) -> bool:
        """Whether `restart` knows all that training changes."""
        return self.hidden_units is not None and self.objective == "radius" and not self.jitter

    def restart(self, radius: float, learning_rate: float, emphasis: Any = 1.0) -> None:
        """Forget all training and take new settings, but keep the compiled training step.

        On small data compiling takes as long as training, so a search gains much from this.

        Args:
            radius: The new target.
            learning_rate: The new initial rate.
            emphasis: A weight for each feature; see `InputScaling`.
        """
        if not self.can_restart:
            raise ValueError("Only the default body and objective can restart. Make a new `CRN`.")
        self._aim_at(radius)
        self._new_emphasis = emphasis
        for layer in [*self.body.layers, self.head] if self.built else []:
            if hasattr(layer, "kernel"):
                layer.kernel.assign(layer.kernel_initializer(layer.kernel.shape))
                layer.bias.assign(ops.zeros(layer.bias.shape))
        for variable in self.optimizer.variables:
            variable.assign(ops.zeros(variable.shape, variable.dtype))
        self.learning_rate = self.optimizer.learning_rate = learning_rate

    def fix_head_length(self) -> None:
        """Scale the head to unit columns on average, if the objective leaves its length free.

        No label or radius changes, and one fit's calibration then serves another.
        """
        if self.objective == "radius":
            kernel, bias = self.head.get_weights()
            centred = kernel - (kernel.mean(axis=1, keepdims=True) if len(bias) > 1 else 0)
            factor = math.sqrt(len(bias) / (centred**2).sum())
            self.head.set_weights([kernel * factor, bias * factor])

    def _own_callbacks(self, given: list, batches: int | None) -> list[keras.callbacks.Callback]:
        own: list[keras.callbacks.Callback] = []
        tangent = isinstance(
            getattr(self.optimizer, "inner_optimizer", self.optimizer), TangentOptimizer
        )
        constrained = self.projection and contractive_kernels(self)
        if constrained and not any(isinstance(callback, SVDProjection) for callback in given):
            auto = self.projection == "auto"
            own.append(SVDProjection("epoch" if auto and tangent else self.projection))
        if self._own_optimizer:
            own.append(CosineDecay(batches) if tangent else StepDecay(self.learning_rate))
        return own

    def get_config(self) -> dict[str, Any]:
        options = ("num_classes", "jitter", "recipe", "seed", *recipes.RECIPES["default"])
        config = {name: getattr(self, name) for name in options}
        if self.radius is not None:
            del config["radius_share"]
        if self.hidden_units is None:
            config["body"] = keras.saving.serialize_keras_object(self.body)
        return {**super().get_config(), **config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> CRN:
        return cls(**{**config, "body": keras.saving.deserialize_keras_object(config.get("body"))})

    def get_build_config(self) -> dict[str, Any] | None:
        # A tuner rebuilds a model from its hyperparameters and this, so the radius has to be here.
        return {"input_shape": self.input_shape, "radius": self.radius} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        self.build(config["input_shape"])
        self.optimizer.build(self.trainable_variables)
        if config["radius"]:
            self._aim_at(config["radius"])

    def get_compile_config(self) -> dict[str, Any]:
        own = {"own_optimizer": self._own_optimizer, "own_loss": self._own_loss}
        return {**super().get_compile_config(), **own}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        own = config.pop("own_optimizer"), config.pop("own_loss")
        self.compile(**config)
        self._own_optimizer, self._own_loss = own
        if self.built:
            self.optimizer.build(self.trainable_variables)
