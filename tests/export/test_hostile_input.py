"""No request takes the server down, and `crn serve` runs no foreign program.

CRN_FUZZ_ROUNDS sets the number of requests. Each runs on the server's own runtime, under caps.
"""

import io
import os
import zipfile
from pathlib import Path

import c_loader
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from crn_keras import data
from crn_keras.data.encoders import ImageEncoder
from crn_keras.export import to_serving
from crn_keras.export.preview import Preview
from crn_keras.layers import SVMHead
from crn_keras.models import Predictor

ROUNDS = int(os.environ.get("CRN_FUZZ_ROUNDS", "1"))
needs_c_loader = pytest.mark.skipif(not c_loader.AVAILABLE, reason="needs the server's runtime")
PICTURE = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 12, 4), dtype=np.uint8))


def saved(mode, kind, **options):
    exif = Image.Exif()
    exif[274] = 6
    image = PICTURE.convert("RGB") if mode == "P" else PICTURE
    image.convert(mode).save(file := io.BytesIO(), kind, **{"exif": exif, **options})
    return file.getvalue()


FRAMES = {"save_all": True, "append_images": [PICTURE.rotate(30)]}
DECODED = [
    *(saved(mode, "PNG") for mode in ("1", "P", "LA", "RGB")),
    saved("L", "PNG", transparency=3),
    *(saved(mode, "JPEG", progressive=mode == "L") for mode in ("L", "RGB", "CMYK")),
    *(saved(mode, "BMP") for mode in ("P", "RGB", "RGBA")),
    *(saved("RGBA", "WEBP", lossless=lossless) for lossless in (False, True)),
    *(saved("RGB", "WEBP", exif=b"", lossless=lossless) for lossless in (False, True)),
    saved("RGBA", "GIF", **FRAMES),
]
REFUSED = [saved("RGBA", "WEBP", **FRAMES), saved("RGB", "TIFF"), b"", b"GIF89a", b"\xff\xd8\xff"]
WORDS = ["2024-02-29T23:59:60.5+14:00", "0000-01-01", "9999-12-31 23:59", "", "\0", " ", "a" * 5100]
WORDS += ["我的 " * 30, "İ\u200b\U0001f600 ß", "+1.0"]


def mutants(seeds, count, random):
    """Most changes fall in the first bytes, where sizes and kinds are."""
    for seed in (bytearray(seeds[place]) for place in random.integers(len(seeds), size=count)):
        for _ in range(random.integers(1, 4)):
            start = int(random.integers(min(len(seed), random.choice([40, 200, 10**6])) + 1))
            new = [random.bytes(1), b"\xff\xff\xff\x7f", b"\0\0", b"", seed[:start]][
                random.integers(5)
            ]
            seed[start : start + random.choice([len(new), len(new), 1, 10**6])] = new
        yield bytes(seed)


def served_model(encoder, shape, folder):
    classifier = keras.Sequential([keras.Input(shape), keras.layers.Flatten(), SVMHead(2)])
    return to_serving(Predictor(encoder, classifier, "ab"), folder)


def answers(version, inputs):
    found = c_loader.run_in_c_loader(version, {k: np.array(v, object) for k, v in inputs.items()})
    assert np.isfinite(found["scores"]).all() and np.isfinite(found["radius"]).all()
    return np.array(found["class_id"])


@needs_c_loader
def test_images(tmp_path):
    version = served_model(ImageEncoder((6, 8, 3)), (6, 8, 3), tmp_path)
    Preview(tmp_path, "m")
    for seed in range(ROUNDS):
        fuzzed = [*mutants(DECODED + REFUSED, 600, np.random.default_rng(seed))]
        found = answers(version, {"features": [*REFUSED, *fuzzed, *DECODED]})
        assert (found[: len(REFUSED)] == -1).all() and (found[-len(DECODED) :] >= 0).all()
        assert 0.05 < np.mean(found >= 0) < 0.95


@needs_c_loader
def test_dates_text_and_categories(tmp_path):
    rows = np.arange(40)
    table = pd.DataFrame({"day": pd.to_datetime(rows * 10**6, unit="s"), "kind": rows % 2 == 0})
    table["note"] = [f"this is note {row} of many" for row in rows]
    encoder = data.encoder_for(table, labels=rows % 2, use=["note"])
    version = served_model(encoder, (encoder.width,), tmp_path)
    Preview(tmp_path, "m")
    for seed in range(ROUNDS):
        random, words = np.random.default_rng(seed), [word.encode() for word in WORDS]
        cells = {name: [*mutants(words, 600, random), *words] for name in table}
        assert 0.02 < np.mean(answers(version, cells) >= 0) < 0.98
        assert (answers(version, cells | {"day": [""] * len(cells["day"])}) >= 0).all()


@pytest.mark.parametrize(
    ("op", "step"),
    [
        ("WriteFile", lambda path: tf.io.write_file(path, "x")),
        ("ReadFile", lambda path: tf.strings.length(tf.io.read_file(path))),
        (
            "SaveV2",
            lambda path: tf.raw_ops.SaveV2(
                prefix=path, tensor_names=["a"], shape_and_slices=[""], tensors=[1]
            ),
        ),
        ("PrintV2", lambda path: tf.print(1, output_stream=f"file://{path}")),
        (
            "CacheDataset",
            lambda path: tf.data.Dataset.from_tensors(1).cache(path).get_single_element(),
        ),
    ],
)
def test_the_preview_refuses_a_graph_that_reaches_files(op, step, tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None])], autograph=False)
    def serve(x):
        def hidden():
            with tf.control_dependencies([step(str(tmp_path / "file"))]):
                return x + 1

        return tf.cond(tf.size(x) > 3, hidden, lambda: x)

    tf.saved_model.save(tf.Module(), tmp_path / "1", serve)
    with pytest.raises(ValueError, match=op):
        Preview(tmp_path, "m")


def test_the_preview_takes_the_exports_of_every_release(tmp_path):
    for archive in Path(__file__).parents[1].glob("released/*.zip"):
        zipfile.ZipFile(archive).extractall(tmp_path / archive.stem)
    assert len([Preview(base, "m") for base in tmp_path.glob("*/*/serving")]) >= 6
