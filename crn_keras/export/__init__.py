"""SavedModels for TF Serving, and a preview of its REST interface."""

from crn_keras.export.publishing import to_serving
from crn_keras.export.verification import ExportError

__all__ = ["ExportError", "to_serving"]
