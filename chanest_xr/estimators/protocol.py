"""What an estimator is, and all that it may see."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.channels.source import JakesPrior
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.fields import CONDITIONS
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.numerology import Numerology
from chanest_xr.phy.patterns import pattern_from_dict
from chanest_xr.phy.pilots import Lattice, PilotPattern
from chanest_xr.phy.profiles import Profile

SIDE_INFORMATION = tuple(CONDITIONS)
"""The conditions that an estimator may declare in `side_info`."""
_NO_PILOTS = (
    "it needs the raw pilots, h_pilot, on the whole grid and from every layer. This dataset does not have them."
)


@dataclass(frozen=True)
class Grid:
    """What a receiver knows before any slot arrives."""

    subcarriers: int
    symbols: int
    rx: int
    tx: int
    """The layers."""
    frame: Frame | None = None
    """What is sent. It is None for data without raw pilots, and for a part of the grid."""
    cp_fraction: float = 0.55
    label: str = "all_paths"
    interference: bool = True
    """False if the link is the plain Y = HX + W, which has no ISI or ICI."""
    interferer: bool = False
    """Whether another cell is heard too."""

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """One sample's estimate: (rx, tx, subcarrier, symbol)."""
        return self.rx, self.tx, self.subcarriers, self.symbols

    def require_frame(self) -> Frame:
        """Return `frame`. Without one, say that the estimator does not apply."""
        if self.frame is None:
            raise NotApplicable(_NO_PILOTS)
        return self.frame

    @property
    def pattern(self) -> PilotPattern | None:
        """The pilots of the first slot, of whatever kind."""
        return self.frame.pilots if self.frame else None

    @property
    def pilots(self) -> Lattice:
        """The first slot's pilots as `symbols` by `subcarriers`, with their `values()`. Not every pattern is such."""
        pattern = self.require_frame().pilots
        if not isinstance(pattern, Lattice):
            raise NotApplicable(f"it needs pilots on a regular lattice, such as DM-RS or a comb, not {pattern.kind}.")
        return pattern

    @property
    def numerology(self) -> Numerology:
        """The subcarrier spacing, the FFT's size and the symbols' times."""
        return self.require_frame().numerology

    @property
    def payload(self) -> str:
        """The data's modulation, or `none`."""
        return self.frame.payload if self.frame else "none"

    @property
    def known(self) -> ComplexArray:
        """(layer, subcarrier, symbol): the pilots. What is sent is `known + data_amplitude * data`."""
        return self.require_frame().known.swapaxes(1, 2).copy()

    @property
    def data_amplitude(self) -> FloatArray:
        """(subcarrier, symbol): what unit-power data is multiplied by. For OTFS it is (delay, Doppler)."""
        return self.require_frame().data_amplitude.T.copy()

    def to_dict(self) -> dict[str, Any]:
        """Return plain values that come back from JSON unchanged."""
        return vars(self) | {"frame": self.frame and self.frame.to_dict()}

    @classmethod
    def from_dict(cls, described: Mapping[str, Any]) -> "Grid":
        """Invert `to_dict`. Checkpoints of formats 1 and 2 hold one slot's `pattern` and `payload`, and no frame."""
        fields = dict(described)
        pattern, payload, frame = fields.pop("pattern", None), fields.pop("payload", "none"), fields.pop("frame", None)
        if pattern:
            return cls(**fields, frame=Frame(pattern_from_dict(pattern), payload))
        return cls(**fields, frame=frame and Frame.from_dict(frame))


@dataclass(frozen=True)
class Observation:
    """A batch of received samples. It never holds the label or the sent data."""

    grid: Grid
    h_input: ComplexArray
    """(sample, rx, tx, subcarrier, symbol): the dataset's own estimate."""
    raw_pilots: ComplexArray | None = None
    """`h_pilot`, or None if the dataset has no raw pilots."""
    raw_received: ComplexArray | None = None
    """`received`, or None if the dataset has no payload or the estimator did not ask for it."""
    side_info: Mapping[str, FloatArray] = field(default_factory=dict)
    """One value per sample of each condition that the estimator declared."""
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    """The paths of each delay profile, if the estimator declared `profile`."""
    priors: Mapping[str, JakesPrior] = field(default_factory=dict)
    """The whole distribution of those profiles that are Gaussian taps, likewise."""
    rx_present: BoolArray | None = None
    """Which of the recipe's receive antennas the data holds. None stands for all."""
    decoder: Any = None
    """With a code rate, `extrinsic, passed = decoder(llr)` decodes the batch. Otherwise it is None."""

    def __len__(self) -> int:
        return len(self.h_input)

    @property
    def h_pilot(self) -> ComplexArray:
        """(sample, rx, tx, pilot): received value over sent pilot, ordered by symbol, then subcarrier."""
        if self.raw_pilots is None:
            raise NotApplicable(_NO_PILOTS)
        return self.raw_pilots

    @property
    def pilots_by_symbol(self) -> ComplexArray:
        """`h_pilot` shaped (sample, rx, tx, pilot symbol, pilot in the symbol)."""
        return np.reshape(self.h_pilot, (*self.h_pilot.shape[:3], -1, self.grid.pilots.subcarriers.shape[1]))

    @property
    def h_sparse(self) -> ComplexArray:
        """Shaped like `h_input`: `h_pilot` at the pilots, and zero elsewhere."""
        frame = self.grid.require_frame()
        sparse = np.zeros_like(self.h_input)
        sparse[:, :, np.arange(frame.layers)[:, None], frame.pilot_subcarriers, frame.pilot_symbols] = self.h_pilot
        return sparse

    @property
    def received(self) -> ComplexArray:
        """(sample, rx, subcarrier, symbol): the whole received grid."""
        if self.raw_received is None:
            raise EstimatorError(
                "it reads the received grid. That needs `needs_received = True` on the estimator, "
                "and a dataset with a payload."
            )
        return self.raw_received

    def of_slots(self, places: Sequence[int]) -> "Observation":
        """Return the observation of some of the frame's received slots, given by their places in it."""
        whole = self.grid.require_frame()
        frame = whole.of_slots(places)
        symbols = np.add.outer(whole.slot_symbols * np.array(places), np.arange(whole.slot_symbols)).ravel()
        pilots = np.arange(len(whole.pilot_symbols)).reshape(len(whole.slots), -1)[list(places)].ravel()
        return replace(
            self,
            grid=replace(self.grid, symbols=len(symbols), frame=frame),
            h_input=self.h_input[..., symbols],
            raw_pilots=self.h_pilot[..., pilots],
            raw_received=None if self.raw_received is None else self.raw_received[..., symbols],
            decoder=self.decoder and self.decoder.of_slots(places),
        )


@dataclass(frozen=True)
class Output:
    """What a receiver returns: a channel, log-likelihood ratios (LLRs) or both. A bare array is taken as a channel."""

    channel: ComplexArray | None = None
    """(sample, rx, tx, subcarrier, symbol). Without it there is no NMSE."""
    llr: FloatArray | None = None
    """log(P(0)/P(1)), shaped (sample, layer, subcarrier, symbol, bit), with the bits of TS 38.211. Those of elements
    without data are ignored. Without it, the standard equaliser makes them from the channel."""


Batches = Iterable[tuple[Observation, ComplexArray]]
"""What `fit` is given: observations with their true channels. They can be gone through any number of times."""


class Estimator(Protocol):
    """Any callable from an `Observation` to a complex array (sample, rx, tx, subcarrier, symbol), or to an `Output`.

    It may also have:

    - `side_info`: the names of the conditions that it is told, such as `("snr",)`;
    - `optional_side_info`: further conditions, which it is told if the data has them;
    - `needs_pilots`: true to refuse data without raw pilots at once, and not at the first batch;
    - `needs_received`: true to be given the received grid;
    - `whole_frame`: true to be given all of a sample's slots at once, and not one at a time;
    - `fit(batches)`: called once with an iterable of `(observation, h_true)` pairs from the training samples;
    - `fit_resets`: true if `fit` forgets every earlier fit;
    - `fingerprint`: text that stands for its code and weights, when a sweep is resumed;
    - `thread_safe`: true if it may be called from several threads at once;
    - `limits(grid)`: the largest magnitude of each condition that it serves, such as `{"doppler": 900}`;
    - `name`, `note`, `parameters`, `flops` and `reads`, the names of the tensors that it uses: shown in results.
    """

    def __call__(self, observation: Observation, /) -> ComplexArray | Output: ...
