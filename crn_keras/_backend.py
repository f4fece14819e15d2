"""The few things that `keras.ops` cannot say in one way for every backend."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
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
    if keras.backend.backend() == "jax":
        import jax

        return not isinstance(tensor, jax.core.Tracer)
    return not getattr(tensor, "is_meta", False)


def is_tracing() -> bool:
    """Whether variables are being traced, so that their values cannot be read."""
    if tf := _tensorflow():
        return not tf.executing_eagerly()
    return bool(keras.src.backend.in_stateless_scope())


def run_eagerly_if_possible(function: Callable[[], None]) -> None:
    """Run `function` on the variables' real values. In a trace only TensorFlow can."""
    if tf := _tensorflow():
        with tf.init_scope():
            function()
    elif not is_tracing():
        function()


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
    """Keep a GPU from rounding the operands of products to TF32, as TensorFlow does unasked."""
    tf = _tensorflow()
    if tf is None or not tf.config.experimental.tensor_float_32_execution_enabled():
        yield
        return
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)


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
    if keras.backend.backend() == "jax":
        from jax import vjp
    else:
        from torch.func import vjp
    outputs, pull_back = vjp(function, inputs)
    return outputs, pull_back(weights)[0]
