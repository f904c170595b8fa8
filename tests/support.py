"""Small helpers that tests share."""

import os
import resource
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import chanest_xr as cx
from chanest_xr.cli import main
from chanest_xr.sim import batches

ROOT = Path(__file__).parent.parent
CHANEST = [sys.executable, "-m", "chanest_xr"]


def recipe(base="chanest_fr3", **overrides):
    """`antennas__rx=2` stands for the key `antennas.rx`."""
    return cx.Recipe.load(base, {key.replace("__", "."): value for key, value in overrides.items()})


def small(**overrides):
    """A recipe of 48 subcarriers."""
    return recipe(**{"name": "small", "samples": 60, "carrier__resource_blocks": 4, **overrides})


def draw_paths(made, scenarios):
    """The channels of samples that share a profile."""
    (profile,) = set(scenarios["profile"].tolist())
    return batches.draw_paths(list(made.sources.values())[profile], scenarios)


def as_complex(channels):
    return channels[0::2] + 1j * channels[1::2]


def error_db(values, reference):
    ratio = np.sum(np.abs(np.asarray(values) - reference) ** 2) / max(np.sum(np.abs(reference) ** 2), 1e-30)
    return 10 * np.log10(max(ratio, 1e-40))


def chanest(*arguments):
    """Run the command in this process. An unexpected exception fails the test."""
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def reference_file(pattern):
    folder = os.environ.get("CHANEST_REFERENCE_DATA")
    if not folder:
        pytest.skip("CHANEST_REFERENCE_DATA does not name the folder of reference files")
    (path,) = Path(folder).glob(pattern)
    return path


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start(*command, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([str(word) for word in command], **(quiet | options))


def aws_environment(options):
    names = {"endpoint_url": "AWS_ENDPOINT_URL", "key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY"}
    return os.environ | {variable: options[option] for option, variable in names.items()}


def flip_bit(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


@contextmanager
def file_size_limit(nbytes):
    """Make this process's writes fail past a size, as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def http_server(folder):
    """Serve a folder on loopback. Yield its URL and the list of paths that were asked for."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

        def list_directory(self, _):
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
