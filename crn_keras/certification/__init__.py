"""Certified radii, and the attack that bounds the true margins from above."""

from crn_keras.certification.attack import Attack, minimum_norm_attack
from crn_keras.certification.bounds import lipschitz_bound
from crn_keras.certification.certificates import Certificate, Margin, certify, training_margin
from crn_keras.certification.rescaling import to_contractive

__all__ = [
    "Attack",
    "Certificate",
    "Margin",
    "certify",
    "lipschitz_bound",
    "minimum_norm_attack",
    "to_contractive",
    "training_margin",
]
