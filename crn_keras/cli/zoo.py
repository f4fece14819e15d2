"""`crn zoo`."""

import argparse
import json

from crn_keras import zoo
from crn_keras.zoo.presets import preset_named


def run(options: argparse.Namespace) -> None:
    trained = zoo.list_presets(trained=True)
    if options.name:
        about = preset_named(options.name)._asdict()
        about["card"] = zoo.card(options.name) if options.name in trained else None
        print(json.dumps({key: value for key, value in about.items() if value}, indent=2))
        return
    width = max(map(len, zoo.PRESETS))
    print("Trained. `crn serve NAME`, `evaluate`, `predict` and `export` take these as a run:")
    for name in trained:
        card = zoo.card(name)
        certified = card["certified_accuracy"][str(card["radius"])]
        print(
            f"  {name:{width}}  {card['accuracy']:.2%} right, "
            f"{certified:.2%} certified at radius {card['radius']}"
        )
    print("\nPresets for `crn train DATA --out RUN --preset NAME`:")
    for name, preset in zoo.PRESETS.items():
        print(f"  {name:{width}}  {preset.description}")
