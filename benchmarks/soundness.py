"""Attack the certificates of a CRN on MNIST: all test images by our attack, a sample by Foolbox."""

import numpy as np
from common import argument_parser, load_pixels, print_header, print_row, timed

import crn_keras
from crn_keras.certification.attack import Attack, minimum_norm_attack


def foolbox_examples(model, x, labels, steps):
    import foolbox
    import tensorflow as tf

    wrapped = foolbox.TensorFlowModel(tf.function(model, autograph=False), bounds=(-1, 2))
    attacks = {"DDN": foolbox.attacks.DDNAttack, "FMN": foolbox.attacks.L2FMNAttack}
    for name, attack in attacks.items():
        given = wrapped, tf.constant(x), tf.constant(labels)
        examples, _, success = attack(steps=steps)(*given, epsilons=None)
        changes = (examples.numpy().astype(np.float64) - x).reshape(len(x), -1)
        distances = np.where(success, np.linalg.norm(changes, axis=1), np.inf)
        yield f"Foolbox {name}", Attack(distances, examples.numpy())


def print_attacks(radii, distances_by_name):
    print_header(
        "Attack", "Images", "Label changed", "Certificates broken", "Median radius / distance"
    )
    for name, distances in distances_by_name.items():
        own = radii[: len(distances)]
        counts = len(distances), np.isfinite(distances).sum(), np.sum(distances < own)
        print_row(name, *counts, f"{np.median(own / distances):.3f}")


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
    attacks = {"ours": attack, **dict(foolbox_examples(model, x_test[sample], labels[sample], 200))}
    print_attacks(radii, {name: found.distance for name, found in attacks.items()})


if __name__ == "__main__":
    main()
