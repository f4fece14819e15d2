"""Run ONNX and LiteRT models as their users do, in a process that never imports TensorFlow."""

import pickle
import subprocess
import sys


def run_without_tensorflow(path, inputs):
    job = pickle.dumps((str(path), inputs))
    done = subprocess.run([sys.executable, __file__], input=job, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return pickle.loads(done.stdout)


def run(path, inputs):
    if path.endswith(".onnx"):
        import onnxruntime

        session = onnxruntime.InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, inputs), strict=True))
    from ai_edge_litert.interpreter import Interpreter

    outputs = Interpreter(path).get_signature_runner()(**inputs)
    return outputs | {"label": outputs["label"].astype(bytes).astype(str)}


if __name__ == "__main__":
    outputs = run(*pickle.load(sys.stdin.buffer))
    assert "tensorflow" not in sys.modules
    pickle.dump(outputs, sys.stdout.buffer)
