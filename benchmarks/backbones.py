"""Compare each backbone's features with its reference implementation, on the same pixels."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import peer_python, print_header, print_row, timed
from PIL import Image
from sklearn.datasets import load_sample_images

from crn_keras.data.backbones import BACKBONES, load


def main():
    python = peer_python(
        "references", "torch==2.14.1", "torchvision==0.29.1", "timm", "transformers"
    )
    script = Path(__file__).parent / "peers" / "reference_features.py"
    print_header("Backbone", "Features", "Largest difference / largest feature", "Images a second")
    for name, backbone in BACKBONES.items():
        photos = [
            Image.fromarray(photo).resize((backbone.side,) * 2)
            for photo in load_sample_images().images
        ]
        pixels = np.float32(photos) / 255
        with tempfile.TemporaryDirectory() as folder:
            np.save(f"{folder}/pixels.npy", pixels)
            subprocess.run(
                [python, script, backbone.repository, f"{folder}/pixels.npy", f"{folder}/out.npy"],
                check=True,
            )
            expected = np.load(f"{folder}/out.npy")
        network, batch = load(name), np.tile(pixels, (8, 1, 1, 1))
        error = (
            np.abs(network.predict_on_batch(batch)[:2] - expected).max() / np.abs(expected).max()
        )
        print_row(
            name,
            expected.shape[1],
            f"{error:.1e}",
            f"{16 / timed(network.predict_on_batch, batch)[0]:.0f}",
        )


if __name__ == "__main__":
    main()
