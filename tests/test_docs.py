import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from helpers import blobs

from crn_keras.cli import main
from crn_keras.cli.parser import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    found = re.findall(r"(?:^|&& )crn ([^&>#\n]+)", "".join(examples(page, "sh")), re.MULTILINE)
    return list(map(shlex.split, found))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {})


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = blobs(classes=2)
    pd.DataFrame(x).add_prefix("c").to_csv("new.csv", index=False)
    pd.DataFrame(x).add_prefix("c").assign(churned=y).to_csv("customers.csv", index=False)
    small = ["--epochs=1", "--hidden-units=8"]
    shorter = {"train": small, "tune": [*small, "--trials=1", "--folds=2"]}
    for command in commands(page):
        make_parser().parse_args(command)
        # A server never returns, and an experiment needs its data. Both have tests of their own.
        if command[0] not in ("serve", "reproduce"):
            assert main([*command, *shorter.get(command[0], [])]) == 0, command


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
