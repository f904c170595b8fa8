"""What the benchmarks share."""

import os
import platform
import time
from pathlib import Path

import numpy  # noqa: F401  Its BLAS must be loaded to be described.
from threadpoolctl import threadpool_info


def seconds(work):
    """Return the CPU time, of all threads and of the kernel, and the wall time that a call takes."""
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return time.process_time() - cpu, time.perf_counter() - wall


def hardware():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    model = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.processor())
    kernels = {library["architecture"] for library in threadpool_info() if "architecture" in library}
    return f"{model}, {os.cpu_count()} cores, BLAS kernels: {', '.join(sorted(kernels))}"
