import re
from pathlib import Path

import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from crn_keras.export.server import IMAGE

FOLDER = Path(__file__).parents[2] / "export"


@pytest.mark.parametrize("name", ["Dockerfile", "compose.yaml"])
def test_the_model_is_put_where_the_config_looks_and_ports_stay_on_loopback(name):
    config = text_format.Parse((FOLDER / "models.config").read_text(), ModelServerConfig())
    text = (FOLDER / name).read_text()
    assert config.model_config_list.config[0].base_path in text
    assert set(re.findall(r"(\S*)850\d:850\d", text)) == {"127.0.0.1:"}
    assert re.findall(r"tensorflow/serving\S*", text) == [IMAGE]
    # One client's bad request would fail the batch that it joins.
    assert "enable_batching" not in text
