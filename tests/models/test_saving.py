"""One round trip for every model, through a process that only imports the package."""

import keras
import numpy as np
from helpers import as_array, blobs, run_python

from crn_keras.layers import PatchCoder, VectorCoder
from crn_keras.models import CRN, DCN, R2SVM, LinearSVM

LOAD_AND_PREDICT = """
import pathlib, sys, warnings
import crn_keras
import keras, numpy as np
warnings.simplefilter("error", UserWarning)
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("*.keras"):
    model = keras.saving.load_model(path)
    np.save(path.with_suffix(".npy"), model.predict(np.load(folder / "x.npy"), verbose=0))
"""


def test_models_load_in_a_new_process(tmp_path):
    x, y = blobs(features=16)
    x = x.reshape(-1, 4, 4)
    models = [
        CRN(3, (8,)),
        CRN(3, (8,), recipe="unconstrained_softmax"),
        LinearSVM(3, C=None, loss="hinge"),
        R2SVM(3, depth=3, C=1.0, width=32),
        R2SVM(3, depth=2, C=1.0, recipe="paper", features=PatchCoder(4, patch_size=2)),
        DCN(3, depth=2, hidden_units=16),
    ]
    np.save(tmp_path / "x.npy", x)
    for number, model in enumerate(models):
        model.fit(x, y, verbose=0)
        model.save(tmp_path / f"{number}.keras")
    run_python(LOAD_AND_PREDICT, tmp_path)
    for number, model in enumerate(models):
        np.testing.assert_allclose(
            np.load(tmp_path / f"{number}.npy"), as_array(model(x)), atol=1e-5
        )


def test_a_coder_keeps_its_codebook(tmp_path):
    x, _ = blobs()
    coder = VectorCoder(5)
    coder.adapt(x)
    keras.Sequential([keras.Input((6,)), coder]).save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        as_array(keras.saving.load_model(tmp_path / "model.keras")(x)), coder(x)
    )
