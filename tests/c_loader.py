"""Run a SavedModel as TF Serving does: through its TensorFlow's C loader, with XLA off.

`run_in_c_loader` starts this file as a process that never imports TensorFlow, so neither a Python
op nor a fault that the Python loader papers over can go unnoticed. Its memory and time are capped.
"""

import base64
import ctypes
import json
import subprocess
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
from server_runtime import LIBRARIES

FLOAT, DOUBLE, STRING, INT64 = 1, 2, 7, 9
NUMBERS = {FLOAT: np.float32, DOUBLE: np.float64, INT64: np.int64}
STRING_BYTES = 24
MOST_BYTES, MOST_SECONDS = 6 * 2**30, 60
AVAILABLE = (LIBRARIES / "libtensorflow_cc.so.2").exists()


class LoaderError(Exception):
    pass


def run_in_c_loader(folder, inputs):
    """Return the outputs of `serving_default` as lists, or raise `LoaderError`."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    signature = saved.meta_graphs[0].signature_def["serving_default"]

    def portable(values):
        if values.dtype != object:
            return values.tolist()
        return [
            base64.b64encode(v if isinstance(v, bytes) else v.encode()).decode() for v in values
        ]

    job = {
        "folder": str(folder),
        "feeds": {
            signature.inputs[key].name: (signature.inputs[key].dtype, portable(values))
            for key, values in inputs.items()
        },
        "fetches": {key: output.name for key, output in signature.outputs.items()},
    }
    done = subprocess.run(
        [sys.executable, __file__], input=json.dumps(job), capture_output=True, text=True
    )
    if done.returncode:
        raise LoaderError(f"Exit status {done.returncode}. {done.stderr}")
    return json.loads(done.stdout)


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Api:
    def __init__(self):
        ctypes.CDLL(LIBRARIES / "libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
        self.library = ctypes.CDLL(LIBRARIES / "libtensorflow_cc.so.2", ctypes.RTLD_GLOBAL)
        self.library._ZN10tensorflow21DisableXlaCompilationEv()
        self.status = self.pointer("TF_NewStatus")

    def call(self, name, result_type, *arguments):
        function = getattr(self.library, name)
        function.restype = result_type
        return function(*arguments)

    def pointer(self, name, *arguments):
        return c_void_p(self.call(name, c_void_p, *arguments))

    def checked(self, name, *arguments):
        result = self.pointer(name, *arguments, self.status)
        if self.call("TF_GetCode", c_int, self.status):
            sys.exit(self.call("TF_Message", c_char_p, self.status).decode())
        return result

    def outputs(self, graph, names):
        parts = [name.split(":") for name in names]
        found = [
            Output(self.pointer("TF_GraphOperationByName", graph, op.encode()), int(i))
            for op, i in parts
        ]
        return (Output * len(found))(*found)

    def tensor(self, kind, values):
        array = np.array(values, NUMBERS.get(kind))
        size = c_size_t(array.size * STRING_BYTES if kind == STRING else array.nbytes)
        shape = (c_int64 * array.ndim)(*array.shape)
        tensor = self.pointer("TF_AllocateTensor", kind, shape, array.ndim, size)
        data = self.pointer("TF_TensorData", tensor).value
        if kind != STRING:
            ctypes.memmove(data, array.tobytes(), size.value)
            return tensor
        for position, text in enumerate(map(base64.b64decode, values)):
            cell = c_void_p(data + position * STRING_BYTES)
            self.call("TF_StringInit", None, cell)
            self.call("TF_StringCopy", None, cell, text, c_size_t(len(text)))
        return tensor

    def values(self, tensor):
        shape = [
            self.call("TF_Dim", c_int64, tensor, i)
            for i in range(self.call("TF_NumDims", c_int, tensor))
        ]
        data, kind = (
            self.pointer("TF_TensorData", tensor).value,
            self.call("TF_TensorType", c_int, tensor),
        )
        if kind == STRING:
            cells = [c_void_p(data + position * STRING_BYTES) for position in range(shape[0])]
            sizes = [self.call("TF_StringGetSize", c_size_t, cell) for cell in cells]
            starts = [self.pointer("TF_StringGetDataPointer", cell) for cell in cells]
            return [ctypes.string_at(*span).decode() for span in zip(starts, sizes, strict=True)]
        raw = ctypes.string_at(data, self.call("TF_TensorByteSize", c_size_t, tensor))
        return np.frombuffer(raw, NUMBERS[kind]).reshape(shape).tolist()


def main(folder, feeds, fetches):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    api = Api()
    graph, options = api.pointer("TF_NewGraph"), api.pointer("TF_NewSessionOptions")
    tags = (c_char_p * 1)(b"serve")
    session = api.checked(
        "TF_LoadSessionFromSavedModel", options, None, folder.encode(), tags, 1, graph, None
    )
    tensors, results = (
        (c_void_p * len(feeds))(*(api.tensor(*feed) for feed in feeds.values())),
        (c_void_p * len(fetches))(),
    )
    inputs = (api.outputs(graph, feeds), tensors, len(feeds))
    outputs = (api.outputs(graph, fetches.values()), results, len(fetches))
    api.checked("TF_SessionRun", session, None, *inputs, *outputs, None, 0, None)
    assert "tensorflow" not in sys.modules
    print(
        json.dumps({key: api.values(c_void_p(r)) for key, r in zip(fetches, results, strict=True)})
    )


if __name__ == "__main__":
    main(**json.load(sys.stdin))
