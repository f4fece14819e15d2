"""Exports for TF Serving, ONNX and LiteRT, and a preview of the server's REST interface."""

from crn_keras.export.publishing import to_litert, to_onnx, to_serving
from crn_keras.export.verification import ExportError

__all__ = ["ExportError", "to_litert", "to_onnx", "to_serving"]
