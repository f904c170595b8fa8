"""Time and peak memory of whole commands at two sizes, and the loader's rate. It needs 16 GB of temporary disk.

python benchmarks/scaling.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import hardware


def run(label, *arguments):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, label
    print(f"{label:52} {time.perf_counter() - start:6.2f} s {usage.ru_maxrss / 1024:6.0f} MiB", flush=True)


def command(label, *arguments):
    run(label, "-m", "chanest_xr", *arguments)


def loader_rates(store):
    import chanest_xr as cx
    from chanest_xr import learn

    ds = cx.open_dataset(store)
    loaders = {
        "the training split": learn.loader(ds, split="train"),
        "a selection made with xarray": learn.loader(ds.sel(sample=ds.split == "train")),
        "fresh samples": learn.fresh_loader("chanest_fr3"),
    }
    for label, loader in loaders.items():
        rates = []
        for _ in range(3):
            start = time.perf_counter()
            rates.append(sum(len(inputs) for inputs, _ in loader) / (time.perf_counter() - start))
        print(f"loader, {label}: {', '.join(f'{rate:.0f}' for rate in rates)} pairs a second in three epochs")


MILLION = "import chanest_xr as cx; recipe = cx.Recipe.load('{}', {{'samples': 1e6}}); "
GRAPH = (
    "from chanest_xr.generation.run import *; writer = writer_for(recipe, Location.of('x'));"
    "chunk_graph(recipe, writer, draw_scenarios(recipe), range(len(writer.layout.chunks)))"
)


def main():
    print(hardware())
    command("chanest --help", "--help")
    run(
        "open a million samples, read one",
        "-c",
        MILLION.format("chanest_fr3") + "cx.simulate(recipe).isel(sample=777777).load()",
    )
    run("build the graph of a million 4x4 samples", "-c", MILLION.format("chanest_fr3_4x4") + GRAPH)
    with tempfile.TemporaryDirectory() as name:
        folder, store = Path(name), Path(name) / "store.zarr"
        for samples in (100_000, 10_000):
            shutil.rmtree(store, ignore_errors=True)
            command(f"generate, {samples:,} samples", "generate", "chanest_fr3", store, f"--set=samples={samples}")
            command(f"report, {samples:,} samples", "report", store, "-o", folder / "report.html")
        for samples in (2000, 20_000):
            (folder / "recipe.yaml").write_text(f"samples: {samples}")
            command(f"export, {samples:,} samples", "export", folder / "recipe.yaml", folder / f"{samples}.h5")
            command(f"import, {samples:,} samples", "import", folder / f"{samples}.h5", folder / f"{samples}.zarr")
        loader_rates(store)


if __name__ == "__main__":
    main()
