"""Certified radii and headroom, and the attacks that bound the true margins from above."""

from crn_keras.certification.attack import Attack, minimum_norm_attack
from crn_keras.certification.bound import Bound
from crn_keras.certification.box_attack import within_tolerance_attack
from crn_keras.certification.certificates import (
    Certificate,
    Margin,
    certify,
    headroom,
    training_margin,
)
from crn_keras.certification.head import lipschitz_bound
from crn_keras.certification.rescaling import to_contractive
from crn_keras.certification.rules import register_bound

__all__ = [
    "Attack",
    "Bound",
    "Certificate",
    "Margin",
    "certify",
    "headroom",
    "lipschitz_bound",
    "minimum_norm_attack",
    "register_bound",
    "to_contractive",
    "training_margin",
    "within_tolerance_attack",
]
