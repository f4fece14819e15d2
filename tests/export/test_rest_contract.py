"""TF Serving's REST contract. Set CRN_TF_SERVING to run it against the real server too."""

import base64
import gzip
import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import blobs
from servers import REAL_SERVER, serving

from crn_keras.data import encoder_for
from crn_keras.export import preview, to_serving
from crn_keras.export.server import IMAGE
from crn_keras.layers import SVMHead
from crn_keras.models import Predictor

ROWS = blobs()[0][:3].tolist()
ROW = json.dumps(ROWS[0])
MODEL, PREDICT = "/v1/models/m", "/v1/models/m:predict"
OUTPUTS = {"label", "class_id", "scores", "probabilities", "radius"}
TABLE = pd.DataFrame({"Age Years": [20.0, 30, 50, 60], "größe": ["S", "S", "XL", "XL"]})


@pytest.fixture(scope="module", params=[False, True], ids=["preview", "tensorflow_model_server"])
def real(request):
    if request.param and not REAL_SERVER:
        pytest.skip("CRN_TF_SERVING names no tensorflow_model_server")
    return request.param


@pytest.fixture(scope="module")
def folder(trained_crn, tmp_path_factory, real):
    return to_serving(
        trained_crn, tmp_path_factory.mktemp("m"), class_names=["a", "ü", "007"]
    ).parent


@pytest.fixture(scope="module")
def server(folder, real):
    with serving(folder, "m", real) as running:
        yield running


@pytest.mark.parametrize("instances", [ROWS, [{"features": row} for row in ROWS]])
def test_row_form(server, trained_crn, instances):
    status, reply = server.request("POST", PREDICT, {"instances": instances})
    assert status == 200
    assert [set(row) for row in reply["predictions"]] == [OUTPUTS] * 3
    assert [row["label"] for row in reply["predictions"]] == ["a", "ü", "007"]
    np.testing.assert_allclose(
        [row["scores"] for row in reply["predictions"]], trained_crn(np.array(ROWS)), atol=1e-5
    )


@pytest.mark.parametrize("inputs", [ROWS, {"features": ROWS, "ignored": None}])
def test_columnar_form(server, inputs):
    status, reply = server.request(
        "POST", PREDICT, {"inputs": inputs, "signature_name": "serving_default"}
    )
    assert (status, set(reply["outputs"]), reply["outputs"]["class_id"]) == (
        200,
        OUTPUTS,
        [0, 1, 2],
    )


def test_integers_gzip_a_byte_order_mark_and_any_content_type(server):
    body = gzip.compress(b'\xef\xbb\xbf{"instances": [[1, 2, 3, 4, 5, 6]]}')
    headers = {"Content-Encoding": "gzip", "Content-Type": "text/plain"}
    assert server.request("POST", PREDICT, body, headers)[0] == 200


def test_bare_nan_and_infinity(server):
    body = f'{{"inputs": [[NaN, 0, 0, 0, 0, 0], {ROW}, [-Infinity, 0, 0, 0, 0, 0]]}}'
    outputs = server.request("POST", PREDICT, body)[1]["outputs"]
    assert outputs["class_id"] == [-1, 0, -1]
    assert outputs["radius"][::2] == [0, 0]


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        "{}",
        '{"instances": [',
        '{"instances": []}',
        '{"instances": 1}',
        f'{{"instances": [{ROW}], "inputs": [{ROW}]}}',
        f'{{"instances": [{ROW}], "signature_name": "other"}}',
        f'{{"instances": [{ROW}], "signature_name": 1}}',
        f'{{"instances": [{ROW}, [1]]}}',
        f'{{"instances": [{ROW}, {{"features": {ROW}}}]}}',
        f'{{"instances": [{{"features": {ROW}}}, {ROW}]}}',
        f'{{"instances": [{{"features": {ROW}, "extra": 1}}]}}',
        f'{{"instances": [{{"features": {ROW}, "features": {ROW}}}]}}',
        f'{{"inputs": {{"other": [{ROW}]}}}}',
        f'{{"instances": {ROW}}}',
        '{"instances": [[1, 2, 3], [4, 5, 6]]}',
        *(
            f'{{"instances": [[{bad}, 2, 3, 4, 5, 6]]}}'
            for bad in ("null", '"1"', "true", "[1]", "1e999", "nan")
        ),
        pytest.param('{"instances": ' + "[" * 100 + "1" + "]" * 100 + "}", id="deep"),
    ],
)
def test_bad_requests(server, body):
    status, reply = server.request("POST", PREDICT, body)
    assert (status, list(reply)) == (400, ["error"])


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/other:predict", 404),
        ("GET", "/v1/models/other", 404),
        ("POST", f"{MODEL}/versions/77:predict", 404),
        ("GET", f"{MODEL}/versions/77", 404),
        ("POST", f"{MODEL}/labels/stable:predict", 400),
        ("POST", f"{MODEL}/versions/one:predict", 400),
        ("POST", f"{MODEL}:classify", 400),
        ("POST", MODEL, 400),
        ("GET", PREDICT, 400),
        ("GET", "/v1/other", 400),
    ],
)
def test_bad_paths(server, method, path, status):
    found, reply = server.request(method, path, {"instances": ROWS} if method == "POST" else None)
    assert (found, list(reply)) == (status, ["error"])


def test_status_and_metadata(server):
    status = {
        "version": "1",
        "state": "AVAILABLE",
        "status": {"error_code": "OK", "error_message": ""},
    }
    for path in (MODEL, f"{MODEL}/versions/1"):
        assert server.request("GET", path) == (200, {"model_version_status": [status]})
    metadata = server.request("GET", f"{MODEL}/metadata")[1]
    assert metadata["model_spec"] == {"name": "m", "signature_name": "", "version": "1"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert set(signature["outputs"]) == OUTPUTS
    assert signature["inputs"]["features"]["dtype"] == "DT_FLOAT"
    assert [axis["size"] for axis in signature["inputs"]["features"]["tensor_shape"]["dim"]] == [
        "-1",
        "6",
    ]


def test_a_new_version_with_named_columns_takes_over(trained_crn, tmp_path, real):
    to_serving(trained_crn, tmp_path)
    model = Predictor(
        encoder_for(TABLE), keras.Sequential([keras.Input((3,)), SVMHead(2)]), ["no", "yes"]
    )
    with serving(tmp_path, "m", real) as server:
        to_serving(model, tmp_path / "staged").rename(tmp_path / "0002")
        server.wait_for(f"{MODEL}/versions/2")
        rows = TABLE.to_dict("records")
        rows[0]["größe"] = {"b64": base64.b64encode(b" s").decode().rstrip("=")}
        rows[2]["größe"] = {"b64": "W E\nw."}
        predictions = server.request("POST", f"{MODEL}/versions/2:predict", {"instances": rows})[1][
            "predictions"
        ]
        np.testing.assert_allclose([row["scores"] for row in predictions], model(TABLE), atol=1e-5)
        for bad in (
            {"instances": [[20, "S"]]},
            {"inputs": {"Age Years": [1], "größe": [1]}},
            {"inputs": {"Age Years": [1], "größe": ["S", "S"]}},
        ):
            assert server.request("POST", PREDICT, bad)[0] == 400


class TestPreviewOnly:
    @pytest.fixture(autouse=True)
    def _only_the_preview(self, real):
        if real:
            pytest.skip("these limits are the preview's own")

    def test_the_printed_curl_line_works(self, server):
        curl, docker = [server.process.stdout.readline() for _ in range(7)][2::4]
        _, _, file, url = shlex.split(curl)
        assert url.startswith(f"http://127.0.0.1:{server.port}/")
        assert (
            server.request("POST", url.partition(str(server.port))[2], Path(file[1:]).read_bytes())[
                0
            ]
            == 200
        )
        assert shlex.split(docker)[-1] == IMAGE

    def test_size_and_nesting_are_limited(self, server):
        bomb = gzip.compress(b" " * (preview.MAX_BODY_BYTES + 1))
        assert server.request("POST", PREDICT, bomb, {"Content-Encoding": "gzip"})[0] == 413
        assert server.request("POST", PREDICT, b" " * (preview.MAX_BODY_BYTES + 1))[0] == 413
        assert server.request("POST", PREDICT, bomb[:50], {"Content-Encoding": "gzip"})[0] == 400
        assert server.request("POST", PREDICT, '{"inputs":' + "[" * 10**6)[0] == 400
        assert server.request("POST", PREDICT, b'{"inputs": "\xff"}')[0] == 400

    def test_a_broken_version_does_not_replace_a_working_one(self, trained_crn, tmp_path):
        to_serving(trained_crn, tmp_path)
        previewing = preview.Preview(tmp_path, "m")
        (tmp_path / "2").mkdir()
        previewing._load_highest()
        assert previewing.served.number == 1
