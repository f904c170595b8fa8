"""The scores that a sweep keeps as it goes, and what tells that they still hold for an estimator.

Each row at each point has a file, named by a hash of the point's recipe and settings and of the estimator. A line is
appended for each piece, so a kill can damage only the line that was being written.
"""

import base64
import dis
import hashlib
import json
import os
import sys
import types
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from chanest_xr.arrays import FloatArray
from chanest_xr.errors import ChanestError
from chanest_xr.scoring.guarded import FITS_ATTRIBUTE, GuardedEstimator
from chanest_xr.scoring.saving import SCORES_FILE, TABLE_SUFFIXES
from chanest_xr.scoring.scores import Scores
from chanest_xr.store.files import check_destination

_PROBE_TOLERANCE = 1e-4
"""The relative error by which two machines' answers may differ."""
_WEIGHT_SUFFIXES = (".ckpt", ".h5", ".keras", ".mat", ".npy", ".npz", ".onnx", ".pkl", ".pt", ".pth", ".safetensors")
"""Such a file is part of an estimator that names it. Other files may be its logs."""


class KeptRow:
    """The file of one row at one point.

    Attributes
    ----------
    pieces
        The scores that it held when it was opened, by the piece's number.
    facts
        What results say of the estimator, if that was kept.
    """

    def __init__(self, path: Path, probe: FloatArray | None) -> None:
        self._path = path
        self.pieces: dict[int, Scores] = {}
        self.facts: dict[str, Any] | None = None
        records = list(self._records())
        if probe is not None and not any(_is_close(probe, record.get("probe", ())) for record in records):
            records = []
            path.unlink(missing_ok=True)
            self._append({"probe": probe.tolist()})
        for record in records:
            self.facts = record.get("facts", self.facts)
            if "piece" in record:
                arrays = record["scores"].items()
                scores = {name: np.frombuffer(base64.b64decode(text), kind) for name, (kind, text) in arrays}
                self.pieces[record["piece"]] = scores

    def add_piece(self, number: int, scores: Scores) -> None:
        arrays = {name: (array.dtype.str, base64.b64encode(array.tobytes()).decode()) for name, array in scores.items()}
        self._append({"piece": number, "scores": arrays})

    def add_facts(self, facts: dict[str, Any]) -> None:
        self._append({"facts": facts})

    def _append(self, record: dict[str, Any]) -> None:
        try:
            with self._path.open("ab") as file:
                # The break comes first, to end a line that a kill has cut short.
                file.write(b"\n" + json.dumps(record).encode())
        except OSError as error:
            raise ChanestError(f"Cannot write {self._path}: {error.strerror}. The finished pieces are kept.") from None

    def _records(self) -> Iterator[dict[str, Any]]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with suppress(ValueError):
                yield json.loads(line)


def _is_close(found: FloatArray, kept: Any) -> bool:
    return len(found) == len(kept) and bool(np.linalg.norm(found - kept) <= _PROBE_TOLERANCE * np.linalg.norm(kept))


class SweepFolder:
    """A sweep's `output`. Making one refuses a place that cannot be used."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self.path = Path(output).expanduser()
        if self.path.is_file() or (self.path.suffix.lower() in TABLE_SUFFIXES and not self.path.exists()):
            raise ChanestError(f"output is {output}, but must name a folder. To write a table, use write_results.")
        check_destination(self.path / SCORES_FILE if self.path.is_dir() else output)
        self._pieces = self.path / "pieces"
        self._pieces.mkdir(parents=True, exist_ok=True)

    def row(self, identity: Any, probe: FloatArray | None = None) -> KeptRow:
        """Open a row's file. It is emptied if its estimator gave another answer to the `probe`."""
        name = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
        return KeptRow(self._pieces / f"{name}.jsonl", probe)

    def identity_of(self, estimator: GuardedEstimator) -> str:
        digest = digest_of(estimator)
        alias = self._pieces / f"{digest}.alias"
        return (alias.read_text() if alias.exists() else "") or digest

    def note_use(self, estimator: GuardedEstimator, identity: str) -> None:
        """Keep an estimator's identity although the sweep's own calls have changed it, as by filling a cache."""
        if (digest := digest_of(estimator)) != identity:
            with suppress(OSError):
                (self._pieces / f"{digest}.alias").write_text(identity)


def digest_of(estimator: GuardedEstimator) -> str:
    """Return a hash of an estimator's code and state, which is the same in every process.

    It follows the user's functions, classes and modules to all that they name. Pickles would not serve: they hold
    only the names of those, and differ between processes.
    """
    digest = _Digest()
    declared = estimator.declared
    try:
        digest.add([declared.fingerprint or estimator.estimator, declared.trained_on, declared.fitted_grid is None])
    except RecursionError:
        return uuid.uuid4().hex
    return digest.hash.hexdigest()[:32]


class _Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        # The objects are held, so that no other can take their `id`.
        self._seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        if value is None or type(value) in (bool, int, float, complex, str):
            self.hash.update(f"{value!r},".encode(errors="backslashreplace"))
            if isinstance(value, str) and value.endswith(_WEIGHT_SUFFIXES):
                self._add_file(value)
        elif isinstance(value, bytes):
            self.hash.update(b"%d:" % len(value) + value)
        elif type(value) is not tuple and id(value) in self._seen:
            self.add(f"the object {self._seen[id(value)][0]}")
        else:
            if type(value) is not tuple:
                self._seen[id(value)] = len(self._seen), value
            parts = _parts_of(value)
            self.add(f"{type(value).__name__} of {len(parts)}")
            for part in parts:
                self.add(part)

    def _add_file(self, path: str) -> None:
        with suppress(OSError, ValueError), Path(path).expanduser().open("rb") as file:
            self.add(hashlib.file_digest(file, "sha256").digest())


def _parts_of(value: Any) -> list[Any]:
    """Return all that decides what an object does."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [(key, item) for key, item in value.items() if not (isinstance(key, str) and key == FITS_ATTRIBUTE)]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType | types.FunctionType | type):
        return _parts_of_code(value)
    if isinstance(value, Path):
        return [str(value)]
    if isinstance(value, property):
        return [value.fget]
    with suppress(Exception):
        return _state_of(value)
    # What cannot be copied, such as a lock or a session on a GPU, shows only in the probe.
    return [type(value), getattr(value, "__dict__", None)]


def _state_of(value: Any) -> list[Any]:
    if hasattr(type(value), "detach") and hasattr(value, "numpy"):  # A PyTorch tensor's pickle holds its address.
        return [value.detach().cpu().numpy()]
    is_wrapper = "__wrapped__" in dir(value) and not isinstance(value, types.MethodType)
    if is_wrapper and _library_file_hash(type(value).__module__):  # Such as a function that is cached or compiled.
        return [value.__wrapped__]
    reduced = value.__reduce_ex__(4)
    return [type(value), *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _parts_of_code(value: types.ModuleType | types.FunctionType | type) -> list[Any]:
    """A library's code counts by its file. The user's is followed, since it may name anything that they can edit."""
    if isinstance(value, types.ModuleType):
        return [_library_file_hash(value.__name__) or _own_attributes(vars(value))]
    if isinstance(value, type):
        return [
            value.__qualname__,
            value.__bases__,
            _library_file_hash(value.__module__) or _own_attributes(vars(value)),
        ]
    parts = [value.__qualname__, [_contents(cell) for cell in value.__closure__ or ()]]
    if library := _library_file_hash(value.__globals__.get("__name__", "")):
        return [*parts, library]
    named = list(_named_objects(value.__code__, value.__globals__))
    return [*parts, value.__code__, value.__defaults__, value.__kwdefaults__, vars(value), named]


def _named_objects(code: types.CodeType, namespace: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the global variables that code reads, and the modules that it imports."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            yield from _named_objects(step.argval, namespace)
        elif step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            for name in (step.argval, f".{step.argval}"):
                with suppress(Exception):
                    yield import_module(name, namespace.get("__package__"))


def _contents(cell: types.CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents


def _own_attributes(attributes: Mapping[str, Any]) -> list[Any]:
    """Python keeps its own notes under names like `__slotnames__`, and adds some only later."""
    is_method = {name: isinstance(value, types.FunctionType) for name, value in attributes.items()}
    return [(name, value) for name, value in attributes.items() if is_method[name] or not name.startswith("__")]


@cache
def _library_file_hash(module: str) -> str | None:
    """Return None unless the module is part of Python, of an installed package or of this one."""
    package = str(module).partition(".")[0]
    if package in sys.stdlib_module_names:
        return package
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_installed = package == "chanest_xr" or {"site-packages", "dist-packages"} & set(file.parts)
    if not (is_installed and file.is_file()):
        return None
    version = getattr(sys.modules.get(package), "__version__", "")
    return f"{version} {hashlib.sha256(file.read_bytes()).hexdigest() if file.suffix == '.py' else ''}"
