"""A SavedModel is a program. These are the ops in one that could reach outside its process."""

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from crn_keras.runtime.internals import op_definition

# An op can name a file, a host or a Python function only by a string, or keep one in its state.
# Those of such ops that exports need are listed, and so are the attributes that are mere options.
_HARMLESS_OPS = """
    Assert AssignVariableOp ReadVariableOp ResourceGather VarHandleOp VarIsInitializedOp Case If
    While PartitionedCall StatefulPartitionedCall RandomStandardNormal RandomUniform
    DatasetToSingleElement MapDataset ParallelMapDatasetV2 TensorDataset TensorSliceDataset
    AsString DecodeBmp DecodeImage DecodePaddedRaw DecodePng DecodeRaw ExtractJpegShape
    StaticRegexFullMatch StaticRegexReplace StringJoin StringLength StringLower StringNGrams
    StringSplit StringSplitV2 StringStrip StringToHashBucketFast Substr UnicodeDecode
    UnicodeEncode UnicodeTranscode HashTableV2 LookupTableFindV2 LookupTableImportV2
    LookupTableSizeV2
"""
_OPTIONS = """
    data_format deterministic direction equation kernel_type message metadata mode padding
    bad_indices_policy fill_mode interpolation
"""
_STARTUP = ("saved_model_main_op", "legacy_init_op")


def foreign_ops(meta_graph: Any) -> list[str]:
    """Return those that loading it, or any request, would run."""
    graph, signatures = meta_graph.graph_def, meta_graph.signature_def.values()
    roots = [output.name for signature in signatures for output in signature.outputs.values()]
    for key in set(_STARTUP) & set(meta_graph.collection_def):
        roots += meta_graph.collection_def[key].node_list.value
    restoring = _reached(graph, [meta_graph.saver_def.restore_op_name])
    ops = {node.op for node in _reached(graph, roots)} | {n.op for n in restoring} - {"RestoreV2"}
    functions = {function.signature.name for function in graph.library.function}
    # A function with an op's name would not be what runs.
    calls = {name for name in functions if op_definition(name) is None}
    return sorted(filter(_could_reach_out, ops - calls - {*_HARMLESS_OPS.split()}))


def _could_reach_out(op: str) -> bool:
    if (definition := op_definition(op)) is None:
        return True
    takes_text = any(given.type == tf.string.as_datatype_enum for given in definition.input_arg)
    texts = {attribute.name for attribute in definition.attr if "string" in attribute.type}
    return definition.is_stateful or takes_text or bool(texts - {*_OPTIONS.split()})


def _reached(graph: Any, roots: Iterable[str]) -> Iterator[Any]:
    """Yield the nodes that these tensors depend on, and all nodes of the functions they call."""
    nodes = {node.name: node for node in graph.node}
    functions = {each.signature.name: each.node_def for each in graph.library.function}

    def taken(names: Iterable[str]) -> list[tuple[Any, bool]]:
        own = (name.lstrip("^").partition(":")[0] for name in names)
        return [(nodes.pop(name), True) for name in own if name in nodes]

    waiting = taken(roots)
    while waiting:
        node, is_outermost = waiting.pop()
        yield node
        waiting += taken(node.input) if is_outermost else []
        for name in (node.op, *_functions_in(node.attr)):
            waiting += [(inner, False) for inner in functions.pop(name, ())]


def _functions_in(attributes: Any) -> Iterator[str]:
    for value in attributes.values():
        for function in (value.func, *value.list.func):
            yield function.name
            yield from _functions_in(function.attr)
