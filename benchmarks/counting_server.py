"""Serves a folder on loopback, over HTTP and as a read-only S3 endpoint, and counts what it sends."""

import asyncio
import gzip
import json
import socket
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from urllib.request import urlopen

from aiohttp import web

_COUNTS = "/.counts"


@dataclass
class CountingServer:
    folder: Path
    delay_s: float = 0.0
    """Added to each request."""
    bytes_per_s: float = float("inf")
    """Shared by all requests."""
    honours_range: bool = True
    compresses_json: bool = False
    """Such a host ignores `Range` for JSON alone."""
    retry_after: str | None = None
    """The header with which it turns away the next request."""
    absent_status: int = 404
    """S3 says 403 to those who may not list."""
    requests: list = field(default_factory=list)
    sent: int = 0
    _line_is_free_at: float = 0.0

    async def _answer(self, request):
        if request.path == _COUNTS:
            counts = {"requests": self.requests, "bytes": self.sent}
            self.requests, self.sent = [], 0
            return web.json_response(counts)
        self.requests.append(f"{request.method} {request.path}")
        await asyncio.sleep(self.delay_s)
        response = self._response(request)
        if request.method == "GET":
            await self._wait_for_the_line(len(response.body))
        return response

    def _response(self, request):
        if self.retry_after:
            headers, self.retry_after = {"Retry-After": self.retry_after}, None
            return web.Response(status=503, body=b"<Error><Code>SlowDown</Code></Error>", headers=headers)
        path = self.folder / request.path.lstrip("/")
        if ".." in path.parts or not path.is_file():
            code = "NoSuchKey" if self.absent_status == 404 else "AccessDenied"
            return web.Response(status=self.absent_status, body=f"<Error><Code>{code}</Code></Error>".encode())
        if self.compresses_json and path.suffix == ".json":
            return web.Response(body=gzip.compress(path.read_bytes()), headers={"Content-Encoding": "gzip"})
        if not self.honours_range or "Range" not in request.headers:
            return web.Response(body=path.read_bytes())
        size = path.stat().st_size
        start, stop, _ = request.http_range.indices(size)
        if start >= size:
            return web.Response(status=416, body=b"<Error><Code>InvalidRange</Code></Error>")
        with path.open("rb") as file:
            file.seek(start)
            headers = {"Content-Range": f"bytes {start}-{stop - 1}/{size}"}
            return web.Response(status=206, body=file.read(stop - start), headers=headers)

    async def _wait_for_the_line(self, nbytes):
        self.sent += nbytes
        now = time.monotonic()
        self._line_is_free_at = max(self._line_is_free_at, now) + nbytes / self.bytes_per_s
        await asyncio.sleep(self._line_is_free_at - now)

    async def serve(self, listener, stopped):
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.to_thread(stopped.wait)
        await runner.cleanup()


def _run(server, listener, stopped):
    asyncio.run(server.serve(listener, stopped))


@contextmanager
def running(server, context=None):
    """Yield the server's URL. It runs on a thread, or in a process of a `multiprocessing` context."""
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        stopped = (context or threading).Event()
        worker = (context.Process if context else threading.Thread)(target=_run, args=(server, listener, stopped))
        worker.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stopped.set()
            worker.join()


def counts(url):
    """Return the requests and the bytes since the last call."""
    with urlopen(url + _COUNTS) as response:
        counted = json.load(response)
    return counted["requests"], counted["bytes"]


def addresses(url, store):
    """Return a store's URL and storage options, by protocol. `store` lies in a subfolder, which is its bucket."""
    return {"HTTP": (f"{url}/{store}", None), "S3": (f"s3://{store}", {"endpoint_url": url, "anon": True})}
