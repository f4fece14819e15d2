"""The release of TF Serving that exports are tested for, on TensorFlow of the same number."""

VERSION = "2.20.0"
IMAGE = f"tensorflow/serving:{VERSION}"
