"""Certified accuracy on CIFAR-10 against processor time, for crn-keras and its peers.

Each run is a fresh process on one core. Finished runs are kept in --results and not repeated.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from common import SCRATCH, argument_parser, load_images, peer_python, print_header, print_row
from matplotlib.figure import Figure

HERE = Path(__file__).parent
REQUIREMENTS = ("deel-torchlip==1.0.5", "orthogonium==0.0.4", "torch==2.16.*", "numpy")
# The best of four or five one-minute runs each, on 2,000 held-out training images.
PEERS = {
    "deel-torchlip": {"size": 16, "batch": 128, "rate": 1e-2, "temperature": 0.5},
    "aol": {"size": 64, "batch": 128, "rate": 3e-3, "temperature": 0.5},
    "orthogonium": {"size": 16, "batch": 256, "rate": 5e-3, "temperature": 0.5},
}
OUR_EPOCHS = (0.5, 1, 2, 4)


def curve_of(name, settings, data_file, results):
    """Return rows of processor seconds, epochs, clean and certified accuracy."""
    out = results / f"{name}-{'-'.join(map(str, settings.values()))}.json"
    if not out.exists():
        if name in PEERS:
            python = peer_python("convolutions", *REQUIREMENTS)
            command = [python, HERE / "peers/train_convolutions.py", name]
        else:
            command = [sys.executable, HERE / "peers/train_our_convolutions.py"]
        flags = [f"--{option}={value}" for option, value in settings.items()]
        subprocess.run([*command, data_file, out, *flags], check=True)
    return json.loads(out.read_text())


def plot(curves, path):
    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        seconds, *_, certified = np.transpose(curve)
        axes.semilogx(seconds, certified, "o-" if name == "crn-keras" else ".--", label=name)
    axes.set(xlabel="Processor seconds", ylabel="Right and certified at 36/255 (%)")
    axes.set_xticks(ticks := [20, 50, 120, 300, 600, 1200], ticks)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="for each peer")
    parser.add_argument("--results", type=Path, default=SCRATCH / "image-peers")
    parser.add_argument("--plot", type=Path, default=HERE.parent / "docs/image-peers.png")
    options = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    options.results.mkdir(parents=True, exist_ok=True)
    names = ("x_train", "y_train", "x_test", "y_test")
    arrays = dict(zip(names, load_images("cifar10", options.data), strict=True))
    np.savez(data_file := options.results / "cifar10.npz", **arrays)

    where, budget = (data_file, options.results), {"seconds": 60 * options.minutes}
    curves = {name: curve_of(name, own | budget, *where) for name, own in PEERS.items()}
    ours = [curve_of("crn-keras", {"epochs": epochs}, *where)[0] for epochs in OUR_EPOCHS]
    plot({"crn-keras": ours, **curves}, options.plot)

    print_header("Library", "Processor seconds", "Epochs", "Clean", "Certified at 36/255")
    ends = [(name, curve[-1]) for name, curve in curves.items()]
    for name, (seconds, *figures) in [*ends, *(("crn-keras", row) for row in ours)]:
        print_row(name, f"{seconds:.0f}", *(f"{figure:.1f}" for figure in figures))
    best = max((end for _, end in ends), key=lambda end: end[3])
    share = min((row[0] / best[0] for row in ours if row[3] >= best[3]), default=np.inf)
    print(f"\nWe pass the best peer's {best[3]:.1f}% in {share:.3f} of its time.")


if __name__ == "__main__":
    main()
