"""Ask a served model for labels and certified radii, with the standard library alone.

python export/client.py URL REQUEST.json

URL is such as http://127.0.0.1:8501/v1/models/model:predict. Each version has a request to try in
assets.extra/example_request.json.
"""

import json
import sys
import urllib.error
import urllib.request
from pathlib import Path


def predict(url, instances):
    """Return one object a row, with `label`, `probabilities` and perhaps `radius`."""
    body = json.dumps({"instances": instances}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    try:
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)["predictions"]
    except urllib.error.HTTPError as error:
        raise SystemExit(f"{error.code}: {json.load(error)['error']}") from None


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    for row in predict(sys.argv[1], json.loads(Path(sys.argv[2]).read_text())["instances"]):
        print(
            row["label"],
            f"probability {max(row['probabilities']):.3f}",
            f"radius {row.get('radius')}",
        )
