"""The files of a training run. Nothing is pickled, and each file is replaced whole."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, PositiveInt, TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from chanest_xr.dataset.provenance import Lineage, Training, training_text
from chanest_xr.errors import EstimatorError
from chanest_xr.estimators.protocol import Grid
from chanest_xr.learn.modules import Weights
from chanest_xr.networks.signature import Signature
from chanest_xr.store.location import Location

CHECKPOINT_FORMAT = 3
DESCRIPTION = "checkpoint.json"
BEST_WEIGHTS = "model.safetensors"
SAMPLES = "samples.safetensors"
RESUME_STATE = "resume.safetensors"

_NOTES = "chanest_xr"
_AS_PAIRS = "complex_as_pairs"
_TENSOR = "$tensor"
_HEADER_LENGTH_BYTES = 8


class Settings(BaseModel):
    """The arguments of `train` that shape a run. Those that are not needed to apply its network are extra."""

    model_config = ConfigDict(extra="allow")
    normalize: bool
    target: str = "channel"


class Earlier(BaseModel):
    trained_on: dict[str, Any] | str
    budget: str | None
    run: str | None


class Description(BaseModel):
    """The content of `checkpoint.json`. What an older format lacks has its default."""

    model_config = ConfigDict(extra="allow")
    format_version: int = CHECKPOINT_FORMAT
    run: str
    """Tells this run from every other."""
    model: str
    layers: str | None = None
    """A hash of the layers of a network that is not built in."""
    reads: tuple[str, ...] | None = None
    examples: dict[str, bool | int | float | str] = {}
    grid: dict[str, Any]
    settings: Settings
    data: dict[str, Any]
    """Tells its training and validation samples from any others."""
    trained_on: dict[str, Any] | str
    earlier: list[Earlier]
    """The training that its starting weights had."""
    budget: str | None = None
    history: list[dict[str, float]] = []

    @classmethod
    def read(cls, folder: Location) -> "Description | None":
        if (data := folder.read(DESCRIPTION)) is None:
            return None
        try:
            written = json.loads(data)
            version = written["format_version"]
            if version <= CHECKPOINT_FORMAT:
                return cls(**_from_format_1(written) if version == 1 else written)._checked()
        except Exception:  # A value of the wrong type can fail in any way.
            raise EstimatorError(f"{folder / DESCRIPTION} is damaged, or is not a chanest_xr checkpoint.") from None
        raise EstimatorError(
            f"{folder} has checkpoint format {version}, but chanest_xr reads up to {CHECKPOINT_FORMAT}. Upgrade it."
        )

    def _checked(self) -> "Description":
        """Use every part that has no type of its own, so that damage shows now."""
        grid = Grid.from_dict(self.grid)
        TypeAdapter(tuple[PositiveInt, ...]).validate_python(grid.shape, strict=True)
        TypeAdapter(tuple[float, bool]).validate_python((grid.cp_fraction, grid.interference), strict=True)
        if grid.frame and (grid.frame.shape != (grid.symbols, grid.subcarriers) or len(grid.frame.known) != grid.tx):
            raise ValueError
        Signature(self.reads or ("h_input",), self.settings.target).output_shape(grid)
        training_text({"earlier": [self.trained_on, *(each.trained_on for each in self.earlier)]})
        return self.model_copy(update={"grid": grid.to_dict()})

    def write(self, folder: Location) -> None:
        folder.write(DESCRIPTION, json.dumps(self.model_dump(), indent=2).encode())


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    return old | {
        "run": digest([old["model"], old["settings"], old["data"]]),
        "grid": {"pattern" if key == "dmrs" else key: value for key, value in old["grid"].items()},
        "trained_on": old["data"],
        "earlier": [],
        "budget": f"epochs: {len(old.get('history', ()))}",
    }


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _key_names(earlier: int) -> list[str]:
    return [*(f"earlier/{index}" for index in range(earlier)), "seed"]


def write_samples(folder: Location, lineage: Lineage) -> None:
    names = _key_names(len(lineage) - 1)
    write_tensors(folder, SAMPLES, {name: torch.tensor(each.keys) for name, each in zip(names, lineage, strict=True)})


@dataclass(frozen=True)
class Checkpoint:
    """All that a folder says of the network that validated best."""

    folder: Location
    description: Description
    weights: Weights
    response: list[float] | None
    """Its answer to fixed noise, which format 1 did not note."""
    lineage: Lineage

    @classmethod
    def read(cls, folder: Location) -> "Checkpoint":
        if (description := Description.read(folder)) is None:
            raise EstimatorError(f"{folder} is not a checkpoint: it has no {DESCRIPTION}.")
        if (best := read_tensors(folder, BEST_WEIGHTS)) is None:
            raise EstimatorError(f"{folder} has no weights yet. Run the same `chanest train` again.")
        weights, notes = best
        return cls(folder, description, weights, notes and notes.get("response"), _read_lineage(folder, description))

    @property
    def setup(self) -> str:
        """The same for runs that differ only in their seed."""
        # Format 2 has `operations` in place of `layers`.
        keys = {"model", "layers", "operations", "reads", "data", "budget"}
        shared = self.description.model_dump(include=keys, exclude_none=True)
        earlier = [training.trained_on for training in self.lineage[:-1]]
        return digest([shared, earlier, self.description.settings.model_dump(exclude={"seed"})])


def _read_lineage(folder: Location, description: Description) -> Lineage:
    keys, _ = read_tensors(folder, SAMPLES) or ({}, None)
    names = _key_names(len(description.earlier))
    if set(names) != set(keys):
        raise EstimatorError(f"{folder} does not say which samples its network saw: {SAMPLES} is missing or damaged.")
    records = [each.model_dump(include=set(Earlier.model_fields)) for each in (*description.earlier, description)]
    return tuple(Training(**each, keys=keys[name].numpy().copy()) for each, name in zip(records, names, strict=True))


@cache
def _has_type(dtype: torch.dtype) -> bool:
    try:
        safetensors.torch.load(safetensors.torch.save({"test": torch.empty(1, dtype=dtype)}))
    except (KeyError, ValueError, RuntimeError, SafetensorError):
        return False
    return True


def storable(tensors: Mapping[str, Any]) -> tuple[dict[str, Tensor], list[str]]:
    """Return tensors as safetensors takes them, and the names of the complex ones that became pairs of reals."""
    for name, value in tensors.items():
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided
        if not is_dense or not (value.is_complex() or _has_type(value.dtype)):
            kind = f"{value.layout} tensor of {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
            raise EstimatorError(
                f"The model's {name} is a {kind}, which safetensors cannot hold. Make it a dense tensor of a usual "
                "type, or keep it out of the state_dict, as register_buffer(..., persistent=False) does."
            )
    # Cloning parts weights that are tied to each other, which safetensors refuses.
    own = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    pairs = [name for name, value in own.items() if not _has_type(value.dtype)]
    return own | {name: torch.view_as_real(own[name]) for name in pairs}, pairs


def write_tensors(folder: Location, name: str, tensors: Mapping[str, Tensor], notes: Any = None) -> None:
    """`notes` go into the file's header as JSON."""
    own, pairs = storable(tensors)
    folder.write(name, safetensors.torch.save(own, {_NOTES: json.dumps(notes), _AS_PAIRS: json.dumps(pairs)}))


def read_tensors(folder: Location, name: str) -> tuple[dict[str, Tensor], Any] | None:
    """Return a file's tensors and notes, if it exists."""
    if (data := folder.read(name)) is None:
        return None
    try:
        tensors = safetensors.torch.load(data)
        length = int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
        metadata = json.loads(data[_HEADER_LENGTH_BYTES:][:length]).get("__metadata__", {})
        tensors |= {key: torch.view_as_complex(tensors[key]) for key in json.loads(metadata.get(_AS_PAIRS, "[]"))}
        return tensors, json.loads(metadata.get(_NOTES, "null"))
    except (SafetensorError, ValueError, KeyError) as error:
        raise EstimatorError(f"{folder / name} is damaged: {error}") from None


def write_tree(folder: Location, name: str, tree: Mapping[str, Any]) -> None:
    """Write nested dictionaries and lists of tensors and plain values."""
    tensors: dict[str, Tensor] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, Mapping):
            return {key: outline(item, f"{path}/{key}".lstrip("/")) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [outline(item, f"{path}/{index}") for index, item in enumerate(value)]
        if isinstance(value, bool | int | float | str | None):
            return value
        tensors[path] = value
        return {_TENSOR: path}

    write_tensors(folder, name, tensors, outline(tree, ""))


def read_tree(folder: Location, name: str) -> dict[str, Any] | None:
    """Invert `write_tree`."""
    tensors, outline = read_tensors(folder, name) or ({}, None)

    def filled(value: Any) -> Any:
        if isinstance(value, dict):
            return tensors[value[_TENSOR]] if _TENSOR in value else {key: filled(item) for key, item in value.items()}
        return [filled(item) for item in value] if isinstance(value, list) else value

    return filled(outline)
