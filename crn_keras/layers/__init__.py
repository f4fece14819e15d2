"""Keras layers."""

from crn_keras.layers.column_curves import ColumnCurves
from crn_keras.layers.contractive_conv import ContractiveConv2D
from crn_keras.layers.contractive_dense import ContractiveDense
from crn_keras.layers.ensemble_dense import EnsembleDense
from crn_keras.layers.input_scaling import InputScaling
from crn_keras.layers.jitter import Jitter
from crn_keras.layers.max_min import MaxMin
from crn_keras.layers.norm_pooling import NormPooling
from crn_keras.layers.rearranging import ChannelShift, SpaceToDepth
from crn_keras.layers.stacking import RandomFeatures, RecursiveProjection, Standardization
from crn_keras.layers.svm_head import SVMHead
from crn_keras.layers.threshold_coding import PatchCoder, VectorCoder

__all__ = [
    "ChannelShift",
    "ColumnCurves",
    "ContractiveConv2D",
    "ContractiveDense",
    "EnsembleDense",
    "InputScaling",
    "Jitter",
    "MaxMin",
    "NormPooling",
    "PatchCoder",
    "RandomFeatures",
    "RecursiveProjection",
    "SVMHead",
    "SpaceToDepth",
    "Standardization",
    "VectorCoder",
]
