"""Ask a served model for labels, radii and headroom, with the standard library alone.

python export/client.py URL DATA

URL is such as http://127.0.0.1:8501/v1/models/model:predict. DATA is a CSV file with a header and
plain numbers, an image or a folder of them, or a request in JSON. The answers are printed as CSV.
"""

import base64
import csv
import itertools
import json
import math
import sys
import urllib.error
import urllib.request
from pathlib import Path

IMAGES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".webp"}
LABELS = {"label", "class", "target", "y"}
GAPS = {"", "na", "n/a", "null", "none", "?"}


def ask(url, request=None):
    body = request and json.dumps(request).encode()
    try:
        with urllib.request.urlopen(url, body, timeout=60) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        raise ValueError(f"{error.code}: {error.read().decode()}") from None


def inputs_of(url):
    """Return, for each input, the shape of one row's numbers, or None if it takes a string."""
    metadata = ask(f"{url.removesuffix(':predict')}/metadata")["metadata"]
    inputs = metadata["signature_def"]["signature_def"]["serving_default"]["inputs"]
    return {
        name: None
        if about["dtype"] == "DT_STRING"
        else [int(axis["size"]) for axis in about["tensor_shape"]["dim"][1:]]
        for name, about in inputs.items()
    }


def table_rows(path, inputs):
    """Yield each row's number and its instance. A model of arrays takes all columns in order."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        separator = max(",;\t", key=file.readline().count)
        file.seek(0)
        rows = csv.reader(file, delimiter=separator)
        header = [name.strip().lower() for name in next(rows, [])]
        is_array = list(inputs) == ["features"] and "features" not in header
        if not is_array and (absent := [name for name in inputs if name.lower() not in header]):
            raise ValueError(f"'{path}' lacks the columns {absent}")
        for number, row in enumerate(rows, 1):
            if not "".join(row).strip():
                continue
            try:
                cells = dict(zip(header, row, strict=True))
                if is_array:
                    numbers = [
                        cell for name, cell in zip(header, row, strict=True) if name not in LABELS
                    ]
                    yield number, nested(numbers, inputs["features"] or [])
                else:
                    yield number, {n: value(cells[n.lower()], shape) for n, shape in inputs.items()}
            except ValueError as error:
                raise ValueError(f"row {number} of '{path}': {error}") from None


def value(cell, shape):
    if shape is None:
        return cell
    if not shape:
        return math.nan if cell.strip().lower() in GAPS else float(cell)
    return nested(cell.strip(" []").replace(",", " ").split() or [""] * shape[0], shape)


def nested(cells, shape):
    if len(cells) != math.prod(shape):
        raise ValueError(f"expected {math.prod(shape)} numbers, found {len(cells)}")
    values = [value(cell, []) for cell in cells]
    for size in reversed(shape[1:]):
        values = list(itertools.batched(values, size, strict=True))
    return values


def image_rows(path):
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.suffix.lower() in IMAGES and not file.name.startswith("."):
            yield file, {"b64": base64.b64encode(file.read_bytes()).decode()}


def as_text(text):
    """An apostrophe keeps a spreadsheet from running it as a formula."""
    is_formula = text.lstrip().startswith(tuple("=+-@")) and not text.lstrip("+-").isdigit()
    return "'" * is_formula + text


def main(url, path):
    if path.is_dir() or path.suffix.lower() in IMAGES:
        kind, rows, at_once = "file", image_rows(path), 4
    elif path.suffix.lower() == ".json":
        kind, rows, at_once = "row", enumerate(json.loads(path.read_bytes())["instances"], 1), 256
    else:
        kind, rows, at_once = "row", table_rows(path, inputs_of(url)), 256
    output, proofs = csv.writer(sys.stdout, lineterminator="\n"), None
    for batch in itertools.batched(rows, at_once, strict=False):
        places, instances = zip(*batch, strict=True)
        answers = ask(url, {"instances": instances})["predictions"]
        if proofs is None:
            proofs = [name for name in ("radius", "headroom") if name in answers[0]]
            output.writerow(["label", *proofs, kind])
        for place, answer in zip(places, answers, strict=True):
            output.writerow(
                [as_text(answer["label"]), *map(answer.get, proofs), as_text(str(place))]
            )
    if proofs is None:
        raise ValueError(f"'{path}' holds nothing to send")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    try:
        main(sys.argv[1], Path(sys.argv[2]))
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
