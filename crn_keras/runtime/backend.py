"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

# A tensor of the active backend, a Keras variable or a NumPy array.
Tensor = Any

serializable = keras.saving.register_keras_serializable("crn_keras")


def _tensorflow() -> Any:
    """Return TensorFlow where it is the backend, and so loaded already; otherwise None."""
    if keras.backend.backend() != "tensorflow":
        return None
    import tensorflow

    return tensorflow


def as_tensor(value: Tensor) -> Tensor:
    """Like `ops.convert_to_tensor`, which on TensorFlow returns a variable as it is."""
    value = ops.convert_to_tensor(value)
    tf = _tensorflow()
    return tf.convert_to_tensor(value) if tf else value


def is_concrete(tensor: Tensor) -> bool:
    """Whether the tensor's value can be read now, as opposed to being traced."""
    if tf := _tensorflow():
        return not tf.is_symbolic_tensor(tensor)
    if _is_jax():
        import jax

        return not isinstance(tensor, jax.core.Tracer)
    return not getattr(tensor, "is_meta", False)


def is_readable(variable: keras.Variable) -> bool:
    """Whether the variable's value can be read now, as opposed to being traced."""
    return is_concrete(as_tensor(variable))


def run_eagerly_if_possible(function: Callable[[], None], tensor: Tensor) -> None:
    """Run `function` on the variables' real values. If `tensor` is traced, only TF can."""
    if tf := _tensorflow():
        with tf.init_scope():
            function()
    elif is_concrete(tensor):
        function()


class StepFlag:
    """A flag that a compiled step obeys at every call, though Python runs only while it is traced.

    TensorFlow's graphs read it from a variable. JAX keeps a trace for each of its two values.
    """

    def __init__(self) -> None:
        self.is_raised = False
        self._variable = None
        if tf := _tensorflow():
            with tf.init_scope():
                self._variable = tf.Variable(False, trainable=False)

    @contextlib.contextmanager
    def raised(self) -> Iterator[None]:
        self._set(True)
        try:
            with _jax_trace_key()(id(self)) if _is_jax() else contextlib.nullcontext():
                yield
        finally:
            self._set(False)

    def _set(self, value: bool) -> None:
        self.is_raised = value
        if self._variable is not None:
            self._variable.assign(value, read_value=False)

    def choose(self, if_raised: Callable, otherwise: Callable) -> Any:
        flag = self.is_raised if self._variable is None else self._variable.read_value()
        return cond(flag, if_raised, otherwise)


def _is_jax() -> bool:
    return keras.backend.backend() == "jax"


@functools.cache
def _jax_trace_key() -> Callable:
    return importlib.import_module("jax").make_user_context(default_value=None)


def cond(condition: Tensor, if_true: Callable, if_false: Callable) -> Any:
    """Like `ops.cond`, which on JAX compiles both branches even where the condition is known."""
    if is_concrete(condition):
        return if_true() if condition else if_false()
    return ops.cond(condition, if_true, if_false)


def repeat_while(step: Callable[[Tensor], tuple[Tensor, Tensor]], value: Tensor) -> Tensor:
    """Apply `goes_on, value = step(value)` until `goes_on` is false, and return the last value."""
    goes_on: Tensor = True
    if not is_concrete(value):
        return ops.while_loop(lambda on, _: on, lambda _, now: step(now), (goes_on, value))[1]
    while goes_on:
        goes_on, value = step(value)
    return value


def replicas_in_sync() -> int:
    """Return over how many replicas a step's loss is summed."""
    tf = _tensorflow()
    return tf.distribute.get_strategy().num_replicas_in_sync if tf else 1


def is_on_cpu(tensor: Tensor) -> bool:
    return "cpu" in str(tensor.device).lower()


def rows_at(table: Tensor, places: Tensor) -> Tensor:
    """Return `table[places]`, none of which is negative. Keras's `take` spends ops on those."""
    if isinstance(places, np.ndarray):
        return np.take(table, places, axis=0)
    if keras.backend.backend() != "tensorflow":
        return ops.take(table, places, axis=0)
    import tensorflow as tf

    return tf.gather(table, places)


def first_largest(values: Tensor) -> Tensor:
    """Return each row's `argmax`. On TensorFlow, that of Keras has ops that no converter knows."""
    if isinstance(values, np.ndarray):
        return values.argmax(axis=1)
    if keras.backend.backend() != "tensorflow":
        return ops.argmax(values, axis=1)
    import tensorflow as tf

    return tf.argmax(values, axis=1, output_type=tf.int32)


def require(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """Return the float tensor `value`, or fail with `message` unless `condition` holds.

    XLA cannot raise, so there a failure turns the value into NaN.
    """
    if is_concrete(condition):
        if not condition:
            raise ValueError(message)
        return value
    tf = _tensorflow()
    checks = tf and [tf.raw_ops.Assert(condition=condition, data=[message])]
    with tf.control_dependencies(checks) if tf else contextlib.nullcontext():
        return ops.where(condition, value, float("nan"))


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """Keep a GPU from rounding the operands of products to TF32, as it may do unasked."""
    if _is_jax():
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    with contextlib.ExitStack() as undo:
        if tf := _tensorflow():
            choose = tf.config.experimental.enable_tensor_float_32_execution
            undo.callback(choose, tf.config.experimental.tensor_float_32_execution_enabled())
            choose(False)
        else:
            import torch

            cudnn = torch.backends.cudnn
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            torch.set_float32_matmul_precision("highest")
            cudnn.allow_tf32 = False
        yield


def graphs_may_use_tf32() -> bool:
    """Whether `full_float32` may miss a compiled function.

    TensorFlow looks at the setting when a graph runs, not when it is traced, and XLA keeps
    whichever it was first compiled with.
    """
    tf = _tensorflow()
    return bool(tf and tf.config.get_visible_devices("GPU"))


def float64_allowed() -> contextlib.AbstractContextManager:
    """JAX turns float64 into float32 unless it is told not to."""
    if not _is_jax():
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64(True)


def affine_in_float64(inputs: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Return `inputs @ kernel + bias`, narrowed to the inputs' type only at the end."""
    rows = ops.reshape(inputs, (-1, kernel.shape[0]))
    with float64_allowed():
        # Operators, because on JAX and PyTorch `keras.ops` would narrow.
        sums = ops.cast(rows, "float64") @ ops.cast(kernel, "float64")
        sums = sums if bias is None else sums + ops.cast(bias, "float64")
        sums = ops.cast(sums, inputs.dtype)
    return ops.reshape(sums, (*ops.shape(inputs)[:-1], kernel.shape[1]))


def wide_linalg() -> Any:
    """Return an `eigh` that keeps float64, which `keras.ops` does only on TensorFlow."""
    if keras.backend.backend() == "tensorflow":
        return ops
    return importlib.import_module("jax.numpy" if _is_jax() else "torch").linalg


def transposed(matrix: Tensor) -> Tensor:
    """Like `ops.transpose`, but it too keeps float64."""
    return ops.transpose(matrix) if _tensorflow() else matrix.T


def never_compiled(function: Callable) -> Callable:
    """Keep `torch.compile` out of a function that does bookkeeping in Python."""
    if keras.backend.backend() != "torch":
        return function
    return importlib.import_module("torch").compiler.disable(function)


def compiled(function: Callable) -> Callable:
    """Return `function` as a graph where that is faster than running it op by op."""
    tf = _tensorflow()
    return tf.function(function, autograph=False, reduce_retracing=True) if tf else function


def gradient_of_sum(
    function: Callable, inputs: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `values, extra = function(inputs)`, and the gradient of `sum(weights * values)`."""
    if tf := _tensorflow():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            values, extra = function(inputs)
        return values, extra, tape.gradient(values, inputs, weights, unconnected_gradients="zero")
    library = importlib.import_module("jax" if _is_jax() else "torch.func")
    # PyTorch would keep, with each result, the graph that led to it from the model's weights.
    with contextlib.nullcontext() if _is_jax() else importlib.import_module("torch").no_grad():
        values, pull_back, extra = library.vjp(function, inputs, has_aux=True)
        with float64_allowed():
            return values, extra, pull_back(weights)[0]
