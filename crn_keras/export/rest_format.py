"""TF Serving's JSON for `:predict`, to and from arrays."""

import base64
import codecs
import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import rapidjson
import tensorflow as tf

MAX_NESTING = 32


class RequestError(Exception):
    """A request that TF Serving would refuse, with the status of its reply."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class _Decoder(rapidjson.Decoder):
    """RapidJSON is the server's parser too, so both refuse the same texts."""

    def start_object(self) -> list:
        return []

    def end_object(self, pairs: Any) -> dict[str, Any]:
        members = dict(pairs)
        if len(members) != len(pairs):
            raise ValueError("an object repeats a key")
        return members


def parse_request(body: bytes) -> dict[str, Any]:
    text = body.removeprefix(codecs.BOM_UTF8)
    try:
        request = _Decoder(number_mode=rapidjson.NM_NATIVE | rapidjson.NM_NAN)(text)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"JSON Parse error: {error}") from None
    if not isinstance(request, dict):
        raise RequestError("The JSON document is not an object.")
    if ("instances" in request) == ("inputs" in request):
        raise RequestError("Expected exactly one of the keys 'instances' and 'inputs'.")
    if not isinstance(request.get("signature_name", ""), str):
        raise RequestError("'signature_name' must be a string.")
    return request


def read_inputs(request: dict[str, Any], inputs: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return one array for each of a signature's `inputs`, from either form of request."""
    if "instances" in request:
        columns = _columns_of_rows(request["instances"], set(inputs))
    elif _is_named(request["inputs"]):
        columns = request["inputs"]
    else:
        columns = {_only_name(set(inputs)): request["inputs"]}
    if missing := sorted(set(inputs) - set(columns)):
        raise RequestError(f"Missing named input: {missing[0]} in 'inputs' object.")
    return {name: _as_array(name, columns[name], info) for name, info in inputs.items()}


def write_outputs(request: dict[str, Any], outputs: dict[str, np.ndarray]) -> str:
    """Return the reply, in the form of the request."""
    columns = {name: _as_lists(name, values) for name, values in outputs.items()}
    single = next(iter(columns.values())) if len(columns) == 1 else None
    if "inputs" in request:
        return rapidjson.dumps({"outputs": columns if single is None else single})
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return rapidjson.dumps({"predictions": list(rows) if single is None else single})


def _columns_of_rows(rows: Any, names: set[str]) -> dict[str, list]:
    if not isinstance(rows, list) or not rows:
        raise RequestError("Expected 'instances' to be a list with at least one value.")
    if not _is_named(rows[0]):
        return {_only_name(names): rows}
    for position, row in enumerate(rows):
        if not _is_named(row) or row.keys() != names:
            raise RequestError(
                f"Failed to process element {position} of 'instances': expected an object with "
                f"exactly the keys {sorted(names)}."
            )
    return {name: [row[name] for row in rows] for name in names}


def _only_name(names: set[str]) -> str:
    if len(names) != 1:
        raise RequestError(f"Expected objects that name the inputs {sorted(names)}.")
    return next(iter(names))


def _is_base64(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and isinstance(value.get("b64"), str)


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def _as_array(name: str, nested: Any, info: Any) -> np.ndarray:
    shape, values = [], [nested]
    while values and isinstance(values[0], list):
        shape.append(len(values[0]))
        if len(shape) > MAX_NESTING:
            raise RequestError(f"Input '{name}' is nested more than {MAX_NESTING} deep.")
        if not all(isinstance(value, list) and len(value) == shape[-1] for value in values):
            raise RequestError(
                f"Input '{name}' has lists of different sizes at level {len(shape)}."
            )
        values = list(itertools.chain.from_iterable(values))
    expected = tf.TensorShape(info.tensor_shape)
    if not values or not expected.is_compatible_with(shape):
        raise RequestError(f"Input '{name}' must have shape {expected}. Received: {tuple(shape)}")

    dtype = tf.as_dtype(info.dtype)
    if dtype == tf.string:
        return np.array([_as_bytes(name, value) for value in values], object).reshape(shape)
    allowed = {bool} if dtype.is_bool else {int} if dtype.is_integer else {int, float}
    if dtype == tf.float16 or not set(map(type, values)) <= allowed:
        raise RequestError(f"Input '{name}' has a value that is not of expected type: {dtype.name}")
    try:
        with np.errstate(over="ignore"):
            return np.array(values, dtype.as_numpy_dtype).reshape(shape)
    except OverflowError:
        raise RequestError(f"Input '{name}' has a value out of range for {dtype.name}.") from None


def _as_bytes(name: str, value: Any) -> bytes:
    try:
        if _is_base64(value):
            return _from_base64(value["b64"])
        if isinstance(value, str):
            return value.encode()
    except ValueError:
        raise RequestError(f"Input '{name}' has a string that cannot be decoded.") from None
    raise RequestError(f"Input '{name}' has a value that is not of expected type: string")


def _from_base64(text: str) -> bytes:
    """Abseil's decoder skips white space, and takes dots for padding, or none."""
    text = "".join(text.split()).replace(".", "=")
    return base64.b64decode(text if "=" in text else text + "=" * (-len(text) % 4), validate=True)


def _as_lists(name: str, values: np.ndarray) -> list:
    if values.dtype != object:
        return values.tolist()
    if name.endswith("_bytes"):
        return np.frompyfunc(lambda v: {"b64": base64.b64encode(v).decode()}, 1, 1)(values).tolist()
    return np.frompyfunc(lambda v: v.decode(errors="replace"), 1, 1)(values).tolist()
