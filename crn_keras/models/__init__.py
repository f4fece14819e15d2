"""Keras models."""

from crn_keras.models.bodies import convolutional_body, table_body
from crn_keras.models.crn import CRN
from crn_keras.models.dcn import DCN
from crn_keras.models.linear_svm import LinearSVM
from crn_keras.models.predictor import Predictor
from crn_keras.models.r2svm import R2SVM
from crn_keras.models.table_crn import TableCRN

__all__ = [
    "CRN",
    "DCN",
    "R2SVM",
    "LinearSVM",
    "Predictor",
    "TableCRN",
    "convolutional_body",
    "table_body",
]
