"""`crn train` on images: what it certifies, what it costs, and whether its radii can be broken.

Runs are kept in benchmarks/.scratch/images, where the attacks find that on CIFAR-10.
"""

import io
import json
import os
import tempfile

import numpy as np
import PIL.Image
from common import SCRATCH, crn, load_images, load_pixels, print_header, print_row, run_parts, timed

RUNS = SCRATCH / "images"
COLOUR_RADII = (36 / 255, 72 / 255, 108 / 255)
SAMPLE = 500
# As the commands set it.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")


def trained(name, folder, radius, radii):
    from crn_keras import certify, workflow

    source, run = folder / f"{name}.npz" if folder else f"tfds:{name}", RUNS / name
    seconds, memory = crn("train", source, "--radius", radius, "--out", run, "--overwrite")
    x, y = load_images(name, folder)[2:]
    certificate = certify(workflow.open_run(run).model, x)
    chosen = json.loads((run / "run.json").read_text())["chosen"]
    kind = {None: "dense", False: "convolutional", True: "mirrored"}[chosen.get("mirror")]
    shares = (f"{certificate.accuracy(y, each):.2%}" for each in (0, *radii))
    print_header("Data", "Network", "Clean", *(f"{r:.3g}" for r in radii), "Seconds", "Peak MiB")
    print_row(name, kind, *shares, f"{seconds:.0f}", memory)


def cifar10(folder):
    trained("cifar10", folder, 0.141, COLOUR_RADII)


def cifar100(folder):
    trained("cifar100-subset" if folder else "cifar100", folder, 0.141, COLOUR_RADII)


def fashion(folder):
    trained("fashion_mnist", folder, 0.5, (0.5, 1.0, 1.58))


def steps(folder):
    """The body's own products, forward and backward, against a large one in NumPy."""
    from crn_keras.layers import ContractiveDense
    from crn_keras.models import CRN, convolutional_body

    x, y = (part[:4096] for part in load_images("cifar10", folder)[:2])
    x, square = x / np.float32(255), np.ones((3072, 3072), np.float32)
    print_header("Width", "Images a second", "GFLOP/s", "Of a large product's rate")
    for width in (128, 256):
        body = convolutional_body(x.shape[1:], width=width, mirror=True, seed=0)
        dense = [layer for layer in body.layers if isinstance(layer, ContractiveDense)]
        terms = [np.prod(layer.output.shape[1:]) * layer.kernel.shape[0] for layer in dense]
        # The first layer needs no gradient for its inputs.
        operations = 6 * sum(terms) - 2 * terms[0]
        model = CRN(10, body=body, radius=0.35, method="tangent_muon", seed=0)
        fits, products = [], []
        for count in (16, 64, 64):
            fits.append(timed(model.fit, x, y, 256, steps_per_epoch=count, verbose=0)[0])
            products.append(timed(np.matmul, square, square)[0])
        speed, best = 64 * 256 / min(fits[1:]), 2 * len(square) ** 3 / min(products)
        rate = speed * operations
        print_row(width, f"{speed:,.0f}", f"{rate / 1e9:.0f}", f"{rate / best:.0%}")


def dense_muon(folder):
    """Whether orthogonalised momentum also pays for the dense body, on held-out MNIST images."""
    from crn_keras import certify
    from crn_keras.models import CRN

    x, y = load_pixels("mnist", folder)[:2]
    print_header("Method", "Batch", "Epochs", "Seconds", "Clean", "Certified at 1")
    for method, size, epochs in (("adam", 256, 8), ("muon", 256, 2), ("muon", 1024, 6)):
        model = CRN(10, radius=1.0, method=f"tangent_{method}", seed=0)
        seconds = timed(model.fit, x[:50_000], y[:50_000], size, epochs, verbose=0)[0]
        certificate = certify(model, x[50_000:])
        shares = (f"{certificate.accuracy(y[50_000:], radius):.2%}" for radius in (0, 1))
        print_row(method, size, epochs, f"{seconds:.0f}", *shares)


def attacks(folder):
    from soundness import foolbox_examples, print_attacks

    from crn_keras import certify, workflow
    from crn_keras.certification import minimum_norm_attack
    from crn_keras.data.encoders import ImageEncoder
    from crn_keras.export import to_serving
    from crn_keras.export.loaded_version import LoadedVersion
    from crn_keras.models import Predictor

    run, images = workflow.open_run(RUNS / "cifar10").model, load_images("cifar10", folder)[2]
    model, x = run.classifier, images / np.float32(255)
    labels, radii, _ = certify(model, x)
    found = {"ours": minimum_norm_attack(model, x, steps=10, rivals=2)}
    found |= foolbox_examples(model, x[:SAMPLE], labels[:SAMPLE], steps=100)
    print_attacks(radii, {name: attack.distance for name, attack in found.items()})

    images = images[:SAMPLE]
    for_files = Predictor(ImageEncoder(x.shape[1:]), model, run.class_names, run.sharpness)
    with tempfile.TemporaryDirectory() as scratch:
        version = LoadedVersion(to_serving(for_files, scratch))
    served, nearest = version.run(_as_png(images)), {}
    for name, attack in found.items():
        change, distances = 255 * attack.example[:SAMPLE] - images, []
        # A file holds whole grey levels, so each change is tried at several lengths and rounded.
        for length in (0.5, 0.8, 1.0, 1.1, 1.25, 1.5, 2.0, 4.0):
            moved = np.round(images + length * change).clip(0, 255)
            changed = version.run(_as_png(moved))["class_id"] != served["class_id"]
            apart = np.linalg.norm((moved - images).reshape(SAMPLE, -1) / 255, axis=1)
            distances.append(np.where(changed, apart, np.inf))
        nearest[f"{name}, as PNG files through the SavedModel"] = np.min(distances, axis=0)
    print_attacks(served["radius"], nearest)


def _as_png(images):
    files = [io.BytesIO() for _ in images]
    for pixels, file in zip(images, files, strict=True):
        PIL.Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return {"features": np.array([file.getvalue() for file in files], object)}


if __name__ == "__main__":
    run_parts(__doc__, cifar10, cifar100, fashion, steps, dense_muon, attacks)
