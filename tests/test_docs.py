import importlib
import inspect
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import tutorials
from helpers import blobs

from crn_keras.cli import main
from crn_keras.cli.parser import make_parser

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/api.md"
ALL_PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in ALL_PAGES if page not in (REFERENCE, *tutorials.PAGES)]
MODULES = re.findall(r"^::: (.+)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)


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


@pytest.mark.parametrize("page", tutorials.PAGES, ids=lambda page: page.name)
def test_a_tutorial_prints_and_draws_what_it_shows(page, tmp_path, monkeypatch):
    def wording_and_shares(text):
        shares = [float(share) for share in re.findall(r"([\d.]+)%(?: right|\n| on| \()", text)]
        return re.sub(r"[-\d.\s]+", " ", text), shares

    monkeypatch.chdir(tmp_path)
    wording, shares = wording_and_shares(tutorials.rerun(page))
    shown_wording, shown_shares = wording_and_shares(page.read_text(encoding="utf-8"))
    assert wording == shown_wording
    # Another processor rounds otherwise, and so trains another model.
    assert shares == pytest.approx(shown_shares, abs=8)
    assert [path.name for path in tmp_path.glob("*.png")] == tutorials.pictures_of(page)


@pytest.fixture(scope="module")
def shared_names():
    exec(examples(REFERENCE)[0], names := {})
    return names


@pytest.mark.parametrize("module", MODULES)
def test_each_public_name_has_an_example_that_runs(module, shared_names, tmp_path, monkeypatch):
    module = importlib.import_module(module)
    public = {name: getattr(module, name) for name in module.__all__}
    for name in (name for name, value in public.items() if callable(value)):
        example = re.search(r"```python\n(.*?)```", inspect.getdoc(public[name]), re.DOTALL)
        assert example, name
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        exec(compile(example[1], name, "exec"), shared_names | public)


def test_links_lead_to_files():
    for page in ALL_PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)
