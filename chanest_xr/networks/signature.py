"""What a network reads and returns, and the fields that are made for it from a Dataset's variables.

Arrays here are packed, with the sample first: (sample, channel, symbol, subcarrier), or (sample, channel, pilot).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from chanest_xr.arrays import FloatArray
from chanest_xr.dataset.labels import has
from chanest_xr.dataset.streaming import Block
from chanest_xr.draws import Stream, uniform
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import SIDE_INFORMATION, Grid
from chanest_xr.packing import pack, unpack
from chanest_xr.phy.frame import to_delay_doppler
from chanest_xr.phy.modulation import BITS_PER_SYMBOL, bits_of, decide

TARGETS = ("channel", "bits")
FROM_THE_FRAME = ("h_sparse", "known", "data_amplitude", "bits")
DELAY_DOPPLER = {"h_input_dd": "h_input", "y_received_dd": "y_received", "h_true_dd": "h_true"}
READABLE = ("h_input", "h_pilot", "h_sparse", "y_received", "known", "data_amplitude", "h_input_dd", "y_received_dd")
_MADE_FROM = DELAY_DOPPLER | {"h_sparse": "h_pilot", "bits": "x_sent", "known": "", "data_amplitude": "", "scale": ""}
FOLLOWS_SCALE = ("h_input", "h_true", "h_pilot", "h_sparse", "y_received", *DELAY_DOPPLER)


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def variables_of(fields: Sequence[str], normalize: bool = False) -> list[str]:
    """Return the Dataset's variables that the fields are made from."""
    names = [_MADE_FROM.get(name, name) for name in fields] + ["h_input"] * normalize
    return list(dict.fromkeys(filter(None, names)))


def rms(packed: FloatArray) -> FloatArray:
    """Return the root mean square of each sample's complex values."""
    flat = packed.reshape(len(packed), -1)
    return np.sqrt(2 * np.vecdot(flat, flat) / flat.shape[1])


def with_scale(block: Block, samples: int, normalize: bool) -> Block:
    """Add `scale` to a block. To normalise, it is the RMS of `h_input`, and the tensors are divided by it in place."""
    scale = rms(block["h_input"]) if normalize else np.ones(samples, np.float32)
    scale[scale == 0] = 1
    for name in block.keys() & FOLLOWS_SCALE if normalize else ():
        block[name] /= scale.reshape(-1, *[1] * (block[name].ndim - 1))
    return block | {"scale": scale}


def make_field(name: str, block: Block, grid: Grid | None) -> np.ndarray:
    """Return a field of a block that has its `scale`. Only those `FROM_THE_FRAME` need the grid."""
    if name in DELAY_DOPPLER:
        return pack(to_delay_doppler(unpack(block[DELAY_DOPPLER[name]])), antenna_axes=1)
    if grid is None or name not in FROM_THE_FRAME:
        return block[name] if block[name].dtype.kind != "f" else block[name].astype(np.float32, copy=False)
    if name == "h_sparse":
        return _sparse(block["h_pilot"], grid)
    if name == "bits":
        return _bits(block["x_sent"], grid)
    frame = grid.require_frame()
    shared = pack(frame.known[None], antenna_axes=1) if name == "known" else frame.data_amplitude[None, None]
    return shared.repeat(len(block["scale"]), axis=0)


def pilot_places(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the symbol of each pilot, (pilot,), and its subcarrier in each packed channel, (channel, pilot)."""
    frame = grid.require_frame()
    return frame.pilot_symbols, frame.pilot_subcarriers.repeat(2 * grid.rx, axis=0)


def _sparse(h_pilot: FloatArray, grid: Grid) -> FloatArray:
    symbols, subcarriers = pilot_places(grid)
    sparse = np.zeros((*h_pilot.shape[:2], grid.symbols, grid.subcarriers), np.float32)
    sparse[:, np.arange(len(subcarriers))[:, None], symbols, subcarriers] = h_pilot
    return sparse


def _bits(x_sent: FloatArray, grid: Grid) -> FloatArray:
    """Return (sample, layer·bit, symbol, subcarrier), with zeros where there is no data."""
    frame = grid.require_frame()
    words = decide(frame.data_of(unpack(x_sent)), frame.payload)
    bits = np.moveaxis(bits_of(words, frame.payload), -1, 2) * (frame.data_amplitude > 0)
    return bits.astype(np.float32, order="C").reshape(len(x_sent), -1, *frame.shape)


def bits_per_element(grid: Grid) -> int:
    if grid.payload == "none":
        raise NotApplicable("it gives bits, which needs data with a payload, on the whole grid and from every layer.")
    return BITS_PER_SYMBOL[grid.payload]


def fixed_noise(seed: int, shape: tuple[int, ...]) -> FloatArray:
    """Return values from −1 to 1 that no library upgrade changes."""
    return 2 * uniform(seed, Stream.NOISE, np.arange(np.prod(shape))).reshape(shape) - 1


@dataclass(frozen=True)
class Signature:
    """A network takes the tensors and conditions that it `reads`, in that order, and returns its `target`."""

    reads: tuple[str, ...]
    target: str = "channel"
    normalize: bool = False
    examples: Mapping[str, Any] = field(default_factory=dict)
    """A value of each condition, with which the network can be tried."""

    def __post_init__(self) -> None:
        for name in self.reads:
            if name not in (*READABLE, *SIDE_INFORMATION):
                raise EstimatorError(
                    f"The model reads {name!r}, but may read only {', '.join(READABLE)}, "
                    f"and the conditions {', '.join(SIDE_INFORMATION)}."
                )
        if not variables_of(self.tensors):
            raise EstimatorError("The model reads nothing that was received, such as h_input, h_pilot or y_received.")
        if self.target not in TARGETS:
            raise EstimatorError(f"target is {self.target}, but must be {' or '.join(TARGETS)}.")

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(name for name in self.reads if name in READABLE)

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(name for name in self.reads if name not in READABLE)

    @property
    def needs_frame(self) -> bool:
        return self.target == "bits" or bool({"h_pilot", *FROM_THE_FRAME} & set(self.reads))

    def with_examples(self, dataset: xr.Dataset) -> Self:
        known = [name for name in self.conditions if has(dataset, name)]
        return replace(self, examples={name: dataset[name][:1].to_numpy().tolist()[0] for name in known})

    def output_shape(self, grid: Grid) -> tuple[int, int, int]:
        """Return one sample's. LLRs have a channel for each layer and bit, and the bit changes fastest."""
        per_layer = bits_per_element(grid) if self.target == "bits" else 2 * grid.rx
        return grid.tx * per_layer, grid.symbols, grid.subcarriers

    def check_output(self, found: Sequence[int], expected: tuple[int, ...]) -> None:
        if tuple(found) != expected:
            channel = "layer·bit" if self.target == "bits" else "channel"
            raise EstimatorError(
                f"The model returned the shape {(*found,)}, but (batch, {channel}, symbol, subcarrier) is {expected}."
            )

    def made_up(self, grid: Grid, samples: int) -> list[np.ndarray]:
        """Return arguments of noise that are the same on every machine."""
        block = {name: np.full(samples, self.examples.get(name, 1.0)) for name in ("scale", *self.conditions)}
        for name in variables_of(self.tensors):
            seed = variables_of(self.reads).index(name)
            block[name] = fixed_noise(seed, (samples, *_sample_shape(name, grid)))
        return [make_field(name, block, grid) for name in self.reads]


def _sample_shape(variable: str, grid: Grid) -> tuple[int, ...]:
    if variable == "h_pilot":
        return pilot_places(grid)[1].shape
    return 2 * grid.rx * (grid.tx if variable == "h_input" else 1), grid.symbols, grid.subcarriers
