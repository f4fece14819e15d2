import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from servers import free_port

FOLDER = Path(__file__).parents[2] / "tuning"


def command(script, folder):
    return [
        sys.executable,
        FOLDER / script,
        "iris",
        "--epochs=1",
        "--trials=1",
        f"--directory={folder}",
    ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("crn_c_grid.py", "0.0001\t"),
        ("crn_widths.py", "1024-1024\t"),
        ("r2svm_c_by_depth.py", "Best: C = 0.001"),
    ],
)
def test_the_papers_searches_run(script, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", list(map(str, command(script, tmp_path)[1:])))
    monkeypatch.syspath_prepend(FOLDER)
    runpy.run_path(sys.argv[0], run_name="__main__")
    printed = capsys.readouterr().out
    assert expected in printed
    assert "failed" not in printed


@pytest.mark.slow
def test_a_chief_and_a_worker(tmp_path):
    oracle = {
        **os.environ,
        "KERASTUNER_ORACLE_IP": "127.0.0.1",
        "KERASTUNER_ORACLE_PORT": str(free_port()),
    }
    same = command("chief_and_workers.py", tmp_path)
    with subprocess.Popen(
        same, env={**oracle, "KERASTUNER_TUNER_ID": "chief"}, stdout=subprocess.PIPE, text=True
    ) as chief:
        try:
            subprocess.run(
                same, env={**oracle, "KERASTUNER_TUNER_ID": "worker0"}, check=True, timeout=120
            )
            assert chief.communicate(timeout=60)[0].rstrip().endswith("%")
        finally:
            chief.kill()
