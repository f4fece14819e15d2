"""Presets for the papers' configurations and our best recipes, and trained models."""

from crn_keras.zoo.building import from_preset, load_trained, make_coder, make_model
from crn_keras.zoo.cards import card, list_presets
from crn_keras.zoo.presets import PRESETS, Preset

__all__ = [
    "PRESETS",
    "Preset",
    "card",
    "from_preset",
    "list_presets",
    "load_trained",
    "make_coder",
    "make_model",
]
