"""`crn serve`."""

import argparse
import re
import shlex
import socket
from pathlib import Path

from crn_keras import __version__, zoo
from crn_keras.cli.console import start_tensorflow
from crn_keras.plumbing.files import cache_folder
from crn_keras.workflow import run_folder

_NAME_CHARACTERS = "A-Za-z0-9._-"


def run(options: argparse.Namespace) -> None:
    if run_folder.is_trained_preset(options.folder):
        base = _exported_preset(str(options.folder))
    else:
        base = _model_folder(options.folder.resolve())
    default_name = base.parent.name if base.name == run_folder.SERVING else base.name
    name = options.name or re.sub(f"[^{_NAME_CHARACTERS}]", "_", default_name)
    if not re.fullmatch(f"[{_NAME_CHARACTERS}]+", name):
        raise ValueError(
            f"A model's name takes letters, digits, '.', '_' and '-'. Received: {name!r}"
        )
    listener = _listen(options.host, options.port)

    start_tensorflow()
    import uvicorn

    from crn_keras.export.extras import EXAMPLE_REQUEST
    from crn_keras.export.preview import Preview
    from crn_keras.export.server import IMAGE

    preview = Preview(base, name)
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}/v1/models/{name}:predict"
    example = preview.served.folder / EXAMPLE_REQUEST
    curl = ["curl", "-d", f"@{example}", url]
    docker = [
        "docker",
        "run",
        "--rm",
        "-p",
        f"127.0.0.1:{port}:8501",
        "-v",
        f"{base}:/models/{name}:ro",
    ]
    docker += ["-e", f"MODEL_NAME={name}", IMAGE]
    print(f"Previewing version {preview.served.number} of '{name}'. Try:\n\n  {shlex.join(curl)}\n")
    print(
        f"For production, run the same folder on TF Serving:\n\n  {shlex.join(docker)}\n",
        flush=True,
    )
    uvicorn.Server(uvicorn.Config(preview.app, log_level="warning")).run([listener])


def _exported_preset(name: str) -> Path:
    """Export a trained model of the zoo on first use. It stays, for TF Serving to mount."""
    base = cache_folder() / f"zoo-{__version__}" / name
    if not (base / "1").exists():
        start_tensorflow()
        from crn_keras.export import to_serving

        to_serving(zoo.load_trained(name), base)
    return base


def _model_folder(folder: Path) -> Path:
    if (folder / "saved_model.pb").exists():
        folder = folder.parent
    elif (folder / run_folder.SERVING).is_dir():
        folder = folder / run_folder.SERVING
    if not any(folder.glob("[0-9]*/saved_model.pb")):
        raise ValueError(f"'{folder}' is neither a run nor a folder of exported versions.")
    return folder


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise ValueError(f"Cannot listen on {host}, port {port}: {error}") from None
    # Connections inherit this. Without it each reply's second packet waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
