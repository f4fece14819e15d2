"""The command line's grammar. It imports nothing heavy, so `crn --help` is instant."""

import argparse
import re
from pathlib import Path
from typing import Any

from crn_keras import __version__
from crn_keras.tolerance import EVERY_NUMBER
from crn_keras.workflow.settings import METRICS, MODELS

_DATA = (
    "a CSV, TSV, workbook, JSON Lines, Parquet, ARFF, LIBSVM or .npz file, a folder of Parquet "
    "shards or with one folder of images a class, tfds:NAME, or one of digits, iris, wine, "
    "breast_cancer"
)
_RUN = "a run folder, or the name of a trained model in `crn zoo`"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="crn", description="Train, certify and serve maximum-margin classifiers."
    )
    parser.add_argument("--version", action="version", version=f"crn-keras {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary.capitalize() + ".")

    train = command("train", "train a model and write a run folder")
    _add_training(train).add_argument("--preset", metavar="NAME", help="a recipe from `crn zoo`")
    tune = command("tune", "search for better settings, then write a run folder")
    _add_training(tune)
    tune.set_defaults(preset=None)
    _add_search(tune)

    evaluate = command("evaluate", "measure a run on labelled data")
    evaluate.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    _add_data(evaluate, labelled=True)
    _add_tolerance(evaluate, "report on it, and not on the run's own")
    evaluate.add_argument("--json", action="store_true", help="print the figures as JSON")

    predict = command(
        "predict", "write label, probability and radius for each row to standard output"
    )
    predict.add_argument("run", type=Path, metavar="RUN", help=_RUN)
    _add_data(predict, labelled=False)
    _add_tolerance(predict, "write the headroom for it, and not for the run's own")
    add = predict.add_argument
    add("--keep", action="append", default=[], metavar="COLUMN", help="copy it, such as an ID")
    add("--probabilities", action="store_true", help="add a column for each class")
    add("--reasons", type=int, metavar="N", help="name the N columns that weigh most in each row")

    export = command("export", "write a model for TF Serving, ONNX or LiteRT")
    export.add_argument("run", type=Path, metavar="RUN", help=f"{_RUN}, or a .keras file")
    export.add_argument("folder", type=Path, metavar="DIR")
    export.add_argument(
        "--format",
        choices=("savedmodel", "onnx", "litert"),
        default="savedmodel",
        help="the next version in DIR (the default), DIR/model.onnx or DIR/model.tflite",
    )
    _add_tolerance(export, "serve the headroom for it, and not for the run's own")

    serve = command("serve", "try an export behind a preview of the server's interface")
    serve.add_argument("folder", type=Path, metavar="RUN_OR_DIR", help=f"{_RUN}, or an export")
    serve.add_argument("--name", help="the model's name in URLs (default: the folder's)")
    serve.add_argument("--port", type=int, default=8501, help="0 picks a free one (default: 8501)")
    serve.add_argument(
        "--host", default="127.0.0.1", help="the address to bind (default: 127.0.0.1)"
    )

    zoo = command("zoo", "list the presets and the trained models")
    zoo.add_argument("name", nargs="?", metavar="NAME", help="show this one's settings and card")
    _add_reproduction(command("reproduce", "repeat an experiment of the papers"))
    return parser


def _add_reproduction(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("experiment", nargs="?", metavar="EXPERIMENT", help="leave it out to list them")
    add("--data", type=Path, metavar="DIR", help="the data (default: tensorflow-datasets)")
    add(
        "--out",
        type=Path,
        default=Path("reproduced"),
        metavar="DIR",
        help="keeps features and results, so the same command resumes (default: reproduced)",
    )
    add("--seeds", type=int, default=3, metavar="N", help="runs of each classifier (default: 3)")
    add = parser.add_argument_group("smaller", "The table says what was reduced.").add_argument
    add("--train-rows", type=int, metavar="N", help="use the first N training rows")
    add("--test-rows", type=int, metavar="N", help="use the first N test rows")
    add("--shrink", type=int, default=1, metavar="K", help="divide a CRN's widths by K")
    add("--epochs", type=int, metavar="N", help="train a CRN for N epochs")
    add("--only", action="append", default=[], metavar="TEXT", help="run the rows that contain it")
    add("--bfloat16", action="store_true", help="mixed precision for networks and backbones")


def _add_data(parser: argparse.ArgumentParser, *, labelled: bool) -> None:
    parser.add_argument("data", metavar="DATA", help=_DATA)
    if labelled:
        parser.add_argument(
            "--label", metavar="COLUMN", help="a name, or a position from 0; -1 is the last"
        )
    parser.add_argument("--encoding", default="utf-8", help="of a text table (default: utf-8)")
    parser.add_argument(
        "--sheet", metavar="NAME", help="of a workbook (default: the first with the columns sought)"
    )


def _add_tolerance(parser: argparse._ActionsContainer, use: str) -> None:
    parser.add_argument(
        "--tolerance",
        action=_AddTolerance,
        metavar="COLUMN=T",
        help=f"how far a column may be off, as in age=2, income=5%% or plan=any; without COLUMN=, "
        f"every numeric one ({use})",
    )


class _AddTolerance(argparse.Action):
    def __call__(self, parser: Any, options: Any, text: Any, flag: str | None = None) -> None:
        column, _, amount = text.rpartition("=")
        given, column = options.tolerance or {}, column.strip() or EVERY_NUMBER
        if column in given:
            parser.error(f"Column '{column}' has two tolerances.")
        options.tolerance = given | {column: amount}


def _add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search", "The same command resumes a search.").add_argument
    add("--trials", type=int, metavar="N", help="the number of trials in all (default: 20)")
    add("--minutes", type=float, metavar="M", help="start no trial after this time")
    add("--folds", type=int, metavar="K", help="k-fold validation (default: by the number of rows)")
    add(
        "--certified-at", type=float, metavar="R", help="maximise certified accuracy at this radius"
    )
    add(
        "--workers", type=int, default=1, metavar="N", help="processes that run trials (default: 1)"
    )


def _add_training(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    _add_data(parser, labelled=True)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder")
    add("--overwrite", action="store_true", help="replace the run at --out")
    add("--test", metavar="DATA", help="test data (default: DATA's own, or a fifth of it)")
    group = parser.add_argument_group(
        "settings", "What is left out is chosen from the training data."
    )
    add = group.add_argument
    add("--model", choices=MODELS, help="default: crn")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add(
        "--radius",
        type=float,
        metavar="R",
        help="crn: the certified radius to train for; 0 for accuracy alone",
    )
    _add_tolerance(group, "crn: train for it, and report on it")
    add("--epochs", type=int, metavar="N", help="crn: passes over the data")
    add("--hidden-units", type=_widths, metavar="N,N", help="crn: the widths of the hidden layers")
    add("--C", type=float, help="others: the weight of the summed loss")
    add("--depth", type=int, metavar="N", help="r2svm, dcn: the number of layers")
    add("--codes", type=int, metavar="N", help="others: first encode with a codebook of this size")
    add(
        "--backbone",
        metavar="NAME",
        help="a network for images: vgg16, resnet18, resnet50, dinov2, dinov2-140, "
        "dinov2-112, or small-cnn and small-cnn-shifted, which are trained on yours",
    )
    add(
        "--image-size",
        type=_image_size,
        metavar="N|HxW",
        help="resize images to N x N, or to a height and a width",
    )
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="COLUMN",
        help="treat a column as categories",
    )
    add("--ignore", action="append", default=[], metavar="COLUMN", help="leave a column out")
    add(
        "--use",
        action="append",
        default=[],
        metavar="COLUMN",
        help="keep a column that looks like an identifier",
    )
    add = parser.add_argument_group("splits", "Copies of a row stay together.").add_argument
    add("--group", metavar="COLUMN", help="keep each customer or patient on one side")
    add("--time", metavar="COLUMN", help="validate and test on the latest rows")
    add = parser.add_argument_group("decision", "It is set on held-out rows.").add_argument
    add("--metric", choices=METRICS, help="default: accuracy, or f1 where that is of little use")
    add("--positive", metavar="CLASS", help="the class that --recall or --precision is about")
    add("--recall", type=_share, metavar="R", help="find this share of that class")
    add("--precision", type=_share, metavar="P", help="be right for this share of its flags")
    return group


def _share(text: str) -> float:
    return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)


def _widths(text: str) -> tuple[int, ...]:
    return tuple(int(width) for width in text.split(","))


def _image_size(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)(?:\s*[xX,]\s*(\d+))?", text)):
        raise argparse.ArgumentTypeError(f"expected a size like 64 or 48x64; received {text!r}")
    return int(found[1]), int(found[2] or found[1])
