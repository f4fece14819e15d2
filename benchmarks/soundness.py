"""Attack the certificates of a CRN on MNIST: all test images by our attack, a sample by Foolbox."""

import numpy as np
from common import argument_parser, load_pixels, print_header, print_row, timed

import crn_keras
from crn_keras.certification import minimum_norm_attack


def foolbox_distances(model, x, labels):
    import foolbox
    import tensorflow as tf

    wrapped = foolbox.TensorFlowModel(model, bounds=(-1, 2))
    attacks = {
        "DDN": foolbox.attacks.DDNAttack(steps=200),
        "FMN": foolbox.attacks.L2FMNAttack(steps=200),
    }
    for name, attack in attacks.items():
        examples, _, success = attack(wrapped, tf.constant(x), tf.constant(labels), epsilons=None)
        distances = np.linalg.norm(examples.numpy().astype(np.float64) - x, axis=1)
        yield f"Foolbox {name}", np.where(success, distances, np.inf)


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--sample", type=int, default=500)
    options = parser.parse_args()
    x, y, x_test, _ = load_pixels("mnist", options.data)
    model = crn_keras.models.CRN(10, seed=0)
    model.fit(x, y, epochs=10, batch_size=256, verbose=0)
    certify_seconds, (labels, radii, _) = timed(crn_keras.certify, model, x_test)
    attack_seconds, attack = timed(minimum_norm_attack, model, x_test)
    print(f"10,000 images: certify {certify_seconds:.2f} s, attack {attack_seconds:.1f} s")

    sample = slice(options.sample)
    print_header(
        "Attack", "Images", "Label changed", "Certificates broken", "Median radius / distance"
    )
    for name, distances in [
        ("ours", attack.distance),
        *foolbox_distances(model, x_test[sample], labels[sample]),
    ]:
        own = radii[: len(distances)]
        counts = len(distances), np.isfinite(distances).sum(), np.sum(distances < own)
        print_row(name, *counts, f"{np.median(own / distances):.3f}")


if __name__ == "__main__":
    main()
