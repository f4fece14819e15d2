"""The served function as an ONNX model."""

import contextlib
import functools
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from crn_keras.data.encoders import TableEncoder
from crn_keras.data.encoders.patterns import matched_codes
from crn_keras.export import portable
from crn_keras.export.signature import Signature
from crn_keras.export.verification import ExportError
from crn_keras.runtime.backend import Tensor

FILE = "model.onnx"
# tf2onnx writes the first. The second added RegexFullMatch, and changed no op that is written.
_CONVERTED_OPSET, _OPSET, _IR_VERSION = 18, 20, 9


class _MatchingTable(TableEncoder):
    """ONNX can neither hash a string nor trim it."""

    def codes_of(self, cells: list[Tensor]) -> Tensor:
        return matched_codes(cells, [column.values for column in self.categorical])


def write_onnx(model: keras.Model, folder: Path, **options: Any) -> Path:
    """`options` are those of `Signature`."""
    runtime, _ = portable.imported("onnx", "onnxruntime", "tf2onnx")
    model, most_levels = portable.from_pixels(model), 0
    signature = exact = Signature(model, **options)
    if table := portable.table_of(model):
        portable.refuse_step("ONNX", "the hashing of free text", [t.column for t in table.texts])
        matching = model.with_parts(encoder=_MatchingTable.from_config(table.get_config()))
        signature = Signature(matching, **options)
        most_levels = max((len(column.values) for column in table.categorical), default=0)
    proto, names = _converted(signature)
    content = proto.SerializeToString()

    def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
            found = session.run(None, {names[name]: values for name, values in inputs.items()})
        except Exception as error:  # Its errors have no base class of their own.
            raise ExportError(f"ONNX Runtime cannot run a step of this model: {error}") from error
        return {each.name: rows for each, rows in zip(session.get_outputs(), found, strict=True)}

    return portable.publish(folder / FILE, content, run, signature, exact, most_levels)


def _converted(signature: Signature) -> tuple[Any, dict[str, str]]:
    """Return the model, and what it calls each field."""
    import onnx
    import tf2onnx

    def serve(*tensors: Tensor) -> dict[str, Tensor]:
        return signature(dict(zip(signature.specs, tensors, strict=True)))

    function, specs = tf.function(serve, autograph=False), list(signature.specs.values())
    specs = [tf.TensorSpec(s.shape, s.dtype, f"field_{n}") for n, s in enumerate(specs)]
    with _quiet():
        proto, _ = tf2onnx.convert.from_function(
            function, specs, _CONVERTED_OPSET, custom_op_handlers=_HANDLERS
        )
    graph = proto.graph
    if unknown := sorted({node.op_type for node in graph.node if not onnx.defs.has(node.op_type)}):
        raise ExportError(f"ONNX cannot hold these steps of the model: {', '.join(unknown)}.")
    del proto.opset_import[:]
    proto.opset_import.add(domain="", version=_OPSET)
    proto.ir_version = _IR_VERSION

    # Inputs and outputs share one set of names.
    taken = {output.name for output in graph.output}
    names = {name: f"input_{name}" if name in taken else name for name in signature.fields}
    renamed = {spec.name: name for spec, name in zip(specs, names.values(), strict=True)}
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for end in (*graph.input, *graph.output):
        end.name = renamed.get(end.name, end.name)
        end.type.tensor_type.shape.dim[0].dim_param = "rows"
    return proto, names


def _as_op(kind: str, graph: Any, node: Any, name: str, arguments: list) -> Any:
    node.type = kind
    node.attr.pop("handles_nan", None)
    return node


# The converter would select by multiplying with a mask, which lets NaN through.
_OPS = {"StaticRegexFullMatch": "RegexFullMatch", "SelectV2": "Where"}
_HANDLERS: dict = {theirs: (functools.partial(_as_op, ours), []) for theirs, ours in _OPS.items()}


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The converter logs each unknown op, which the caller's error names anyway."""
    logger = logging.getLogger("tf2onnx")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)
