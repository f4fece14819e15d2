"""Train 784-512-256-10 on MNIST with crn-keras, its peers and unconstrained Keras.

Each peer is installed in an environment of its own, and each run is a fresh process. One formula,
written here in float64, certifies them all. Finished runs are kept in --results and not repeated.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import argument_parser, load_pixels, peer_python, print_header, print_row

HERE = Path(__file__).parent
RADII = (0.3, 0.5, 1.0, 1.58)
TARGET_RADII = (0.3, 0.5, 0.7, 1.0, 1.4)
TORCH = ("torch==2.13.0", "numpy")
PEERS = {
    "deel-lip": ("train_deel_lip.py", ("deel-lip==1.5.0", "tensorflow-cpu==2.15.*")),
    "deel-torchlip": ("train_torch.py", ("deel-torchlip==1.0.5", *TORCH)),
    "orthogonium": ("train_torch.py", ("orthogonium==0.0.4", *TORCH)),
}


def run(name, setting, repeat, data_file, options):
    out = options.results / f"{name}-{setting}-{repeat}-{options.epochs}.npz"
    if not out.exists():
        python = peer_python(name, *PEERS[name][1]) if name in PEERS else sys.executable
        script = HERE / "peers" / (PEERS[name][0] if name in PEERS else "train_keras.py")
        flags = [f"--setting={setting}", f"--epochs={options.epochs}"]
        subprocess.run([python, script, name, data_file, out, *flags], check=True)
    return np.load(out)


def accuracies(result, labels):
    """Return the percentage that is right, then right and certified at each of `RADII`."""
    *hidden, head = (result[key].astype(np.float64) for key in result if key.startswith("arr_"))
    lipschitz = np.prod([np.linalg.norm(kernel, 2) for kernel in hidden])
    distances = np.linalg.norm(head[:, :, None] - head[:, None, :], axis=0)
    scores, rows = result["scores"].astype(np.float64), np.arange(len(labels))
    leads = scores[rows, labels][:, None] - scores
    leads[rows, labels] = np.inf
    with np.errstate(divide="ignore"):
        radii = (leads / (lipschitz * distances[labels])).min(axis=1)
    return np.array([100 * np.mean(radii > radius) for radius in (0, *RADII)])


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--temperatures", type=float, nargs="+", default=[3.0, 1.5, 8.0])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--results", type=Path, default=Path(tempfile.mkdtemp()))
    options = parser.parse_args()
    options.results.mkdir(parents=True, exist_ok=True)
    x_train, y_train, x_test, y_test = load_pixels("mnist", options.data)
    data_file = options.results / "mnist.npz"
    np.savez(data_file, x_train=x_train, y_train=y_train, x_test=x_test)

    # Ours and plain Keras take turns, so that a slow minute hits both.
    plan = [
        (name, setting, repeat)
        for repeat, radius in enumerate(TARGET_RADII)
        for name, setting in (("crn-keras", radius), ("keras", 1), ("keras", 16))
    ]
    plan += [
        (name, temperature, 0) for temperature in options.temperatures for name in options.peers
    ]
    seconds, scores = {}, {}
    for name, setting, repeat in plan:
        result = run(name, setting, repeat, data_file, options)
        label = f"keras, steps_per_execution={setting}" if name == "keras" else name
        seconds.setdefault(label, []).append(float(result["seconds"]))
        scores[name, setting] = accuracies(result, y_test)

    print_header("Library", "Setting", "Clean", *RADII, "Our radii that are no lower anywhere")
    for (name, setting), row in sorted(scores.items()):
        ahead = [r for r in TARGET_RADII if (scores["crn-keras", r] >= row).all() and name in PEERS]
        print_row(name, setting, *(f"{value:.2f}" for value in row), ", ".join(map(str, ahead)))

    print_header("Library", "Seconds (peers: fastest run; others: median)", "Times ours")
    for label, times in seconds.items():
        typical = min(times) if label in PEERS else np.median(times)
        print_row(label, f"{typical:.1f}", f"{typical / np.median(seconds['crn-keras']):.2f}")


if __name__ == "__main__":
    main()
