"""One rule for each kind of layer: from the bounds of its inputs to that of its output."""

from crn_keras.certification.rules import (  # noqa: F401
    activations,
    affine,
    convolutions,
    layout,
    merging,
    operators,
    pooling,
    tables,
)
from crn_keras.certification.rules.registry import RULES, register_bound

__all__ = ["RULES", "register_bound"]
