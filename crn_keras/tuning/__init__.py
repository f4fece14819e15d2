"""Hyperparameter search with keras-tuner."""

from crn_keras.tuning.hypermodels import CRNHyperModel, R2SVMHyperModel

__all__ = ["CRNHyperModel", "R2SVMHyperModel"]
