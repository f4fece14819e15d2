"""The papers' experiments, run again and set beside the published figures."""

from typing import TYPE_CHECKING

from crn_keras.plumbing.lazy import attributes_from
from crn_keras.reproduce.experiments import EXPERIMENTS, Size

if TYPE_CHECKING:
    from crn_keras.reproduce.running import run

__all__ = ["EXPERIMENTS", "Size", "run"]

__getattr__ = attributes_from(__name__, {"run": "running"})
