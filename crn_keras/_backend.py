"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops
from keras.src.backend.common import stateless_scope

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
    if keras.backend.backend() == "jax":
        import jax

        return not isinstance(tensor, jax.core.Tracer)
    return not getattr(tensor, "is_meta", False)


def is_tracing() -> bool:
    """Whether variables are being traced, so that their values cannot be read."""
    if tf := _tensorflow():
        return not tf.executing_eagerly()
    return bool(stateless_scope.in_stateless_scope())


def run_eagerly_if_possible(function: Callable[[], None]) -> None:
    """Run `function` on the variables' real values. In a trace only TensorFlow can."""
    if tf := _tensorflow():
        with tf.init_scope():
            function()
    elif not is_tracing():
        function()


def cond(condition: Tensor, if_true: Callable, if_false: Callable) -> Any:
    """Like `ops.cond`, which on JAX compiles both branches even where the condition is known."""
    if is_concrete(condition):
        return if_true() if condition else if_false()
    return ops.cond(condition, if_true, if_false)


def is_on_cpu(tensor: Tensor) -> bool:
    return "cpu" in str(tensor.device).lower()


def require(condition: Tensor, message: str, value: Tensor) -> Tensor:
    """Return the float tensor `value`, or fail with `message` unless `condition` holds.

    XLA cannot raise, so there a failure turns the value into NaN.
    """
    if is_concrete(condition):
        if not condition:
            raise ValueError(message)
        return value
    tf = _tensorflow()
    if tf is None or tf.__internal__.get_enclosing_xla_context():
        return ops.where(condition, value, float("nan"))
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)


@contextlib.contextmanager
def full_float32() -> Iterator[None]:
    """Keep a GPU from rounding the operands of products to TF32, as it may do unasked."""
    if keras.backend.backend() == "jax":
        import jax

        with jax.default_matmul_precision("highest"):
            yield
        return
    full: Any
    if tf := _tensorflow():
        before = tf.config.experimental.tensor_float_32_execution_enabled()
        choose, full = tf.config.experimental.enable_tensor_float_32_execution, False
    else:
        import torch

        before = torch.get_float32_matmul_precision()
        choose, full = torch.set_float32_matmul_precision, "highest"
    choose(full)
    try:
        yield
    finally:
        choose(before)


def float64_allowed() -> contextlib.AbstractContextManager:
    """JAX turns float64 into float32 unless it is told not to."""
    if keras.backend.backend() != "jax":
        return contextlib.nullcontext()
    import jax

    return jax.enable_x64(True)


def wide_linalg() -> Any:
    """Return `eigh` and `svd` that keep float64, which `keras.ops` does only on TensorFlow."""
    if keras.backend.backend() == "tensorflow":
        return ops
    return importlib.import_module(
        "jax.numpy" if keras.backend.backend() == "jax" else "torch"
    ).linalg


def transposed(matrix: Tensor) -> Tensor:
    """Like `ops.transpose`, but it too keeps float64."""
    return ops.transpose(matrix) if _tensorflow() else matrix.T


def compiled(function: Callable) -> Callable:
    """Return `function` as a graph where that is faster than running it op by op."""
    tf = _tensorflow()
    return tf.function(function, autograph=False, reduce_retracing=True) if tf else function


def gradient_of_sum(function: Callable, inputs: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return `function(inputs)`, and the gradient of `sum(weights * function(inputs))`."""
    if tf := _tensorflow():
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            outputs = function(inputs)
        return outputs, tape.gradient(outputs, inputs, weights)
    library = importlib.import_module("jax" if keras.backend.backend() == "jax" else "torch.func")
    outputs, pull_back = library.vjp(function, inputs)
    return outputs, pull_back(weights)[0]
