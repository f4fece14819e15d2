"""Run the pages that show their own output. As a script, write that output and their pictures."""

import contextlib
import io
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from servers import serving

from crn_keras.cli import main

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [DOCS / "promise.md", *sorted((DOCS / "tutorials").glob("*.md"))]
STEP = re.compile(r"```(python|sh)\n(.*?)```(\n\n```text\n.*?```)?", re.DOTALL)


def rerun(page):
    """Run a page's steps in the working folder, and return it with what they print now."""
    names, ports = {}, {}

    def run_command(line):
        command, _, target = line.partition(" > ")
        words = shlex.split(command)[1:]
        if words[0] == "serve":
            server = servers.enter_context(serving(words[1], Path(words[1]).name))
            ports[words[3]] = server.port
        elif target:
            with Path(target).open("w") as file, contextlib.redirect_stdout(file):
                assert main(words) == 0
        else:
            assert main(words) == 0

    def run_step(step):
        language, code, shown = step.groups()
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if language == "sh":
                run_command(code.strip())
            else:
                exec(re.sub(r"(?<=:)\d{4}", lambda port: str(ports[port[0]]), code), names)
        return step[0].replace(shown, f"\n\n```text\n{printed.getvalue()}```") if shown else step[0]

    with contextlib.ExitStack() as servers:
        return STEP.sub(run_step, page.read_text(encoding="utf-8"))


def pictures_of(page):
    return re.findall(r"\]\((\w+\.png)\)", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for page in (page for page in PAGES if page.stem in sys.argv[1:] or not sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(rerun(page), encoding="utf-8")
            for picture in pictures_of(page):
                shutil.copy(picture, page.parent)
