"""Runs an earlier release in a process of its own. It needs a clone."""

import io
import os
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

RELEASES = {"0.1.0": "c3d30f7", "0.2.0": "53fdd39"}


@contextmanager
def released_process(version):
    """Yield the arguments of `subprocess` that make Python import that release, or with None this version."""
    if version is None:
        yield {"env": dict(os.environ), "text": True}
        return
    command = ["git", "archive", "--format=zip", RELEASES[version]]
    archive = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        yield {"env": os.environ | {"PYTHONPATH": folder}, "cwd": folder, "text": True}
