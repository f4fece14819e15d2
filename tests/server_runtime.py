"""Fetch the TensorFlow that the server runs: the libraries in the wheel of the same version."""

import importlib.util
import platform
import runpy
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# Importing the package would load another TensorFlow.
_PACKAGE = Path(importlib.util.find_spec("crn_keras").origin).parent
VERSION = runpy.run_path(_PACKAGE / "export/server.py")["VERSION"]
LIBRARIES = Path(sys.prefix, "share", f"tensorflow-cpu-{VERSION}")


def fetch():
    LIBRARIES.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=LIBRARIES.parent) as scratch:
        # Only its C libraries are used, so the wheel may be for an older Python.
        options = ["--quiet", "--no-deps", "--python-version=3.13", f"--dest={scratch}"]
        wanted = f"tensorflow-cpu=={VERSION}"
        subprocess.run([sys.executable, "-m", "pip", "download", *options, wanted], check=True)
        with zipfile.ZipFile(*Path(scratch).glob("*.whl")) as wheel:
            names = [n for n in wheel.namelist() if n.startswith("tensorflow/libtensorflow_")]
            wheel.extractall(scratch, names)
        Path(scratch, "tensorflow").rename(LIBRARIES)


if __name__ == "__main__":
    is_supported = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if is_supported and not LIBRARIES.exists():
        fetch()
