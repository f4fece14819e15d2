"""Time the projection of 4096 x 2048 kernels against clipping by `tf.linalg.svd`."""

import numpy as np
from common import print_header, print_row, timed

from crn_keras.constraints import Contraction
from crn_keras.numerics.norms import spectral_norm_bound


def clip_by_svd(kernel):
    import tensorflow as tf

    values, left, right = tf.linalg.svd(kernel)
    return tf.matmul(left * tf.minimum(values, 1.0), right, transpose_b=True).numpy()


def main():
    random = np.random.default_rng(0)
    normal = random.standard_normal((4096, 2048), dtype=np.float32)
    kernels = {
        "orthonormal, after some steps": np.linalg.qr(normal)[0] + normal[::-1] / 500,
        "entries N(0, 1/4096)": normal / 64,
        "entries N(0, 1)": normal,
        "one singular value of 290": normal / 64 + np.float32(0.1),
    }
    Contraction()(normal)
    print_header(
        "Kernel", "Ours, s", "`tf.linalg.svd`, s", "Ratio", "Largest difference", "Norm - 1"
    )
    for name, kernel in kernels.items():
        pairs = [(timed(Contraction(), kernel), timed(clip_by_svd, kernel)) for _ in range(2)]
        ours, theirs = (min(pair[side][0] for pair in pairs) for side in (0, 1))
        projected, expected = pairs[0][0][1].numpy(), pairs[0][1][1]
        errors = np.abs(projected - expected).max(), spectral_norm_bound(projected) - 1
        print_row(
            name,
            f"{ours:.2f}",
            f"{theirs:.2f}",
            f"{theirs / ours:.1f}",
            *(f"{e:.1e}" for e in errors),
        )


if __name__ == "__main__":
    main()
