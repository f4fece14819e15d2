"""Keras models."""

from crn_keras.models.crn import CRN

__all__ = ["CRN"]
