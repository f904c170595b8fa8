"""The baseline of products and of 3GPP's studies: a Wiener filter over a few blocks, for a flat delay profile."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.errors import EstimatorError, NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.wiener import SeparableModel, WienerFilter, frequency_windows
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.ofdm import phasors
from chanest_xr.phy.pilots import Lattice

MOST_RESOLVED = 2 / 3
"""Delays and Doppler shifts are assumed to fill at most this share of what the pilots can tell apart."""
DOPPLER_CLASSES = np.array([1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])
"""The widths of the flat Doppler spectra that it chooses from, as shares of the widest."""
SIGNIFICANT_DEVIATIONS = 3


@dataclass(frozen=True)
class RobustMmse:
    """`robust_mmse`: a blind Wiener filter that assumes only how far delays spread. It is not fitted.

    From each slot's pilots it measures the mean delay, the carrier frequency offset (CFO), the noise and a class of
    Doppler spread. Interference, and the data under superimposed pilots, count as noise.

    Parameters
    ----------
    window_blocks
        The resource blocks that are filtered together. Windows overlap by half, and never cross the edge of a precoding
        bundle. Very sparse pilots widen them to three times the widest gap.
    delay_span_ns
        The width of the flat delay profile, which is centred on the mean delay. By default it is the cyclic prefix, or
        two thirds of the delays that the pilots can tell apart if that is less.
    """

    window_blocks: int = 4
    delay_span_ns: float | None = None

    reads = ("h_pilot",)
    needs_pilots = thread_safe = True

    def __post_init__(self) -> None:
        blocks, span = self.window_blocks, self.delay_span_ns
        if not isinstance(blocks, Integral) or blocks < 1:
            raise EstimatorError(f"window_blocks is {blocks!r}, but must be a whole number of resource blocks, from 1.")
        if span is not None and not (isinstance(span, Real) and 1 <= float(span) <= 1e6):
            raise EstimatorError(f"delay_span_ns is {span!r}, but must be from 1 to 1,000,000 nanoseconds.")

    @property
    def name(self) -> str:
        changed = [f"{key}={value:g}" for key, value in vars(self).items() if value != getattr(RobustMmse, key, value)]
        return f"robust_mmse({', '.join(changed)})" if changed else "robust_mmse"

    def __call__(self, observation: Observation) -> ComplexArray:
        wiener, frame = self._filter(observation.grid), observation.grid.require_frame()
        h_pilot = observation.h_pilot.astype(complex)
        delay_ramps = phasors(np.outer(_slope_across_frequency(frame, h_pilot), np.arange(frame.shape[1])))
        h_pilot *= delay_ramps[:, None, frame.pilot_subcarriers].conj()
        turning = phasors(np.outer(_frequency_offset(frame, h_pilot, wiener), frame.symbol_numbers))
        h_pilot *= turning[:, None, None, frame.pilot_symbols].conj()

        estimate = wiener(h_pilot)
        estimate *= delay_ramps[:, None, None, :, None]
        estimate *= turning[:, None, None, None]
        return estimate

    def flops_on(self, grid: Grid) -> int:
        """Return one sample's FLOPs in matrix products."""
        return self._filter(grid).flops(grid.rx, analyses=2)

    def _filter(self, grid: Grid) -> WienerFilter:
        frame = grid.require_frame()
        if frame.waveform == "otfs":
            raise NotApplicable("it filters a few blocks at a time, where OTFS's data cannot be told from its pilot.")
        # The filter does not depend on the slot's number.
        from_zero = tuple(slot - frame.slots[0] for slot in frame.slots)
        moved = replace(frame, pilots=frame.pilots.in_slot(0), slots=from_zero)
        return _wiener_filter(replace(grid, frame=moved), self.window_blocks, self.delay_span_ns)


@lru_cache(maxsize=8)
def _wiener_filter(grid: Grid, window_blocks: int, delay_span_ns: float | None) -> WienerFilter:
    frame = grid.require_frame()
    span = _default_span(frame) if delay_span_ns is None else delay_span_ns * 1e-9 * frame.numerology.spacing_hz
    windows = frequency_windows(frame, window_blocks, window_blocks // 2)
    across_frequency = partial(flat_profile, span)
    lags = np.subtract.outer(frame.symbol_numbers, frame.symbol_numbers)
    across_time = [np.sinc(width * lags) for width in _doppler_widths(frame)]
    return WienerFilter([SeparableModel(grid, windows, each, across_frequency) for each in across_time])


def flat_profile(span: float, subcarriers: IntArray, others: IntArray) -> FloatArray:
    """Return the covariance between subcarriers, for delays spread evenly around zero over that share of the FFT."""
    return np.sinc(span * np.subtract.outer(subcarriers, others))


def _default_span(frame: Frame) -> float:
    """Return the delay span, as a share of the FFT's length."""
    pilots, numerology = frame.pilots, frame.numerology
    density = len(np.unique(pilots.pilot_subcarriers[0])) / frame.shape[1]
    resolved = 1 / pilots.spacing if isinstance(pilots, Lattice) else density
    return min(numerology.prefix / numerology.fft_size, MOST_RESOLVED * resolved)


def _doppler_widths(frame: Frame) -> FloatArray:
    """Return the widths of the Doppler spectra, in turns a symbol. One pilot symbol shows no motion."""
    gaps = np.diff(list(frame.pilots.rows)[:: _cdm_cell(frame)[0]])
    return DOPPLER_CLASSES * MOST_RESOLVED / gaps.max() if len(gaps) else np.zeros(1)


def _cdm_cell(frame: Frame) -> tuple[int, int]:
    """Return after how many pilot symbols, and after how many pilots in a symbol, the layers' codes repeat."""
    pilots = frame.pilots
    return (pilots.code_symbols, pilots.code_subcarriers) if isinstance(pilots, Lattice) else (1, 1)


def _slope_across_frequency(frame: Frame, h_pilot: ComplexArray) -> FloatArray:
    """Return the turns a subcarrier that each sample's mean delay causes."""
    step = _cdm_cell(frame)[1]
    symbols, subcarriers = frame.pilot_symbols, frame.pilot_subcarriers
    bundles = subcarriers // frame.bundles[0].stop
    together = (symbols[step:] == symbols[:-step]) & (bundles[:, step:] == bundles[:, :-step]).all(axis=0)
    gaps = subcarriers[0, step:] - subcarriers[0, :-step]
    return _phase_slope(h_pilot[..., step:] * h_pilot[..., :-step].conj(), gaps * together)


def _frequency_offset(frame: Frame, h_pilot: ComplexArray, wiener: WienerFilter) -> FloatArray:
    """Return each sample's offset in turns a symbol, from pilots whose mean delay is removed.

    Fading also turns the phase, and a deep fade turns it far. So the measured slope is shrunk, the more so the wider
    the Doppler spectrum that is left without it, and the nearer it comes to what the pilots cannot tell apart.
    """
    widths = _doppler_widths(frame)
    if not widths.any():
        return np.zeros(len(h_pilot))
    measured = _slope_across_time(frame, h_pilot)
    at_rest = h_pilot * phasors(np.outer(-measured, frame.symbol_numbers))[:, None, None, frame.pilot_symbols]
    doubt = widths[wiener.likeliest_models(at_rest)] * (1 + (2 * measured / widths[-1]) ** 2)
    return measured**3 / (measured**2 + doubt**2)


def _slope_across_time(frame: Frame, h_pilot: ComplexArray) -> FloatArray:
    step = _cdm_cell(frame)[0]
    symbols, rows = np.unique(frame.pilot_symbols, return_inverse=True)
    # Sums over a resource block cancel the other layers of a CDM group, and are comparable where pilots are staggered.
    by_block = np.zeros((*h_pilot.shape[:3], frame.numerology.resource_blocks, len(symbols)), complex)
    places: Any = ..., np.arange(frame.layers)[:, None], frame.pilot_subcarriers // 12, rows
    np.add.at(by_block, places, h_pilot)
    slots = symbols // frame.slot_symbols
    gaps = (symbols[step:] - symbols[:-step]) * (slots[step:] == slots[:-step])
    return _phase_slope(by_block[..., step:] * by_block[..., :-step].conj(), gaps)


def _phase_slope(products: ComplexArray, gaps: IntArray) -> FloatArray:
    """Return each sample's turns a step, from products of pairs of values, (sample, …, pair), that lie `gaps` apart.

    Only the pairs at the commonest gap above zero count. A phase that chance could explain is taken as zero.
    """
    if not gaps.any():
        return np.zeros(len(products))
    gap = np.bincount(gaps[gaps > 0]).argmax()
    products = products.compress(gaps == gap, axis=-1).reshape(len(products), -1)
    sums = products.sum(axis=1)
    phases = np.angle(sums)
    scatter = np.linalg.norm((products * np.exp(-1j * phases[:, None])).imag, axis=1)
    return phases * (np.abs(phases * sums) > SIGNIFICANT_DEVIATIONS * scatter) / (2 * np.pi * gap)
