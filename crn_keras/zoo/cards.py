"""The trained models that ship in the package: `NAME.npz` holds weights, `NAME.json` a card."""

import json
from pathlib import Path
from typing import Any

from crn_keras.zoo.presets import PRESETS, preset_named

TRAINED = Path(__file__).parent / "trained"


def list_presets(*, trained: bool = False) -> list[str]:
    """Return the names of all presets, or only of those that come with weights.

    Example:

    ```python
    print(list_presets(trained=True))
    ```
    """
    return [name for name in PRESETS if not trained or (TRAINED / f"{name}.json").exists()]


def card(name: str) -> dict[str, Any]:
    """Return a trained model's data, command, and clean and certified accuracy.

    Example:

    ```python
    print(card("mnist-radius-1.0")["certified_accuracy"])
    ```
    """
    preset_named(name)
    if name not in list_presets(trained=True):
        raise ValueError(
            f"The preset {name} has no trained weights. These do: {list_presets(trained=True)}"
        )
    return json.loads((TRAINED / f"{name}.json").read_text(encoding="utf-8"))
