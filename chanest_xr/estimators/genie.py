"""The LMMSE estimator of a receiver that is told each sample's conditions: the reference that blind methods chase.

Each path's gain is a short series of *terms*, functions of time with independent Gaussian coefficients. Within one FFT
window a term is a polynomial. What each polynomial puts on the pilots is worked out sample by sample, so the pilots'
own ISI and ICI count as signal. Data counts as noise. Times and delays are in samples, and shifts in cycles a sample.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import scipy.linalg
from numpy.polynomial.legendre import legvander
from scipy.special import spherical_jn

from chanest_xr.arrays import BoolArray, ComplexArray, FloatArray
from chanest_xr.channels.source import JakesPrior
from chanest_xr.errors import NotApplicable
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.wiener import COMPLEX_FLOPS, TINY, guard_covariance
from chanest_xr.estimators.windows import PilotWindows, window_shares
from chanest_xr.phy.antennas import LEVELS, side_correlation
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.ofdm import delay_ramps, phasors
from chanest_xr.phy.paths import jakes_cosines, jakes_ray_count
from chanest_xr.phy.patterns import EmbeddedPilot
from chanest_xr.phy.precoding import Precoding
from chanest_xr.phy.profiles import LINE_OF_SIGHT_DOPPLER

LEAST_NOISE = 1e-11
"""Stands for round-off, in single precision, of the pilots and of their model."""
NEGLIGIBLE = 1e-2
"""A term or an antenna mode is left out if all the pilots together hold less of it than this, relative to the noise."""
MOST_DEGREES = 16
MOST_SIGNATURE_VALUES = 2**26
FEW_WINDOWS = 4
MOST_DIRECT_PRODUCTS = 2**26
"""A system of more windows, which takes more multiply-adds to set up, is solved by conjugate gradients."""
MOST_ITERATIONS = 1000


class GenieLmmse:
    """`genie_lmmse`: the linear MMSE estimate from the pilots, given each sample's profile and conditions.

    It serves Gaussian taps with a Jakes spectrum, and takes a whole frame. It is not told the precoders, so it treats
    each bundle alone. It takes a payload's ISI and ICI, the data under superimposed pilots and an interferer for white
    noise of their mean power.
    """

    name = "genie_lmmse"
    note = "a bound only for estimators that read the pilots alone"
    reads = ("h_pilot",)
    side_info = ("snr", "delay_spread", "doppler", "profile", "mimo_correlation", "timing_offset")
    optional_side_info = ("frequency_offset", "timing_error", "inr")
    needs_pilots = thread_safe = whole_frame = True

    def __call__(self, observation: Observation) -> ComplexArray:
        grid, frame = observation.grid, observation.grid.require_frame()
        _refuse_what_has_no_prior(observation)
        if frame.precoder_changes_by_slot and len(frame.slots) > 1:
            return np.concatenate([self(observation.of_slots([place])) for place in range(len(frame.slots))], axis=-1)
        rx_present = np.ones(grid.rx, bool) if observation.rx_present is None else observation.rx_present
        genie = _Genie(grid)
        estimates = np.empty((len(observation), *grid.shape), np.complex64)
        for sample, h_pilot in enumerate(observation.h_pilot):
            told = {condition: values[sample] for condition, values in observation.side_info.items()}
            prior = observation.priors[str(told["profile"])]
            estimates[sample] = genie(h_pilot, _channel(grid, prior, told, rx_present))
        return estimates

    def flops_on(self, grid: Grid) -> int:
        """Return the FLOPs of applying its filter as one matrix for each antenna and bundle, without building it."""
        frame = grid.require_frame()
        pilots = frame.known.any(axis=0).sum(axis=0)
        weights = sum(pilots[bundle].sum() * len(pilots[bundle]) for bundle in frame.bundles)
        symbols = frame.slot_symbols if frame.precoder_changes_by_slot else grid.symbols
        return COMPLEX_FLOPS * grid.rx * grid.tx * symbols * int(weights)


def _refuse_what_has_no_prior(observation: Observation) -> None:
    frame = observation.grid.require_frame()
    if unknown := sorted({str(name) for name in observation.side_info["profile"]} - set(observation.priors)):
        raise NotApplicable(
            "its prior is Gaussian taps with a Jakes spectrum and Kronecker antenna correlation. "
            f"The channels of {', '.join(unknown)} are not of that kind, so it would be no bound there."
        )
    if frame.precoding and frame.precoding.kind != "random":
        raise NotApplicable(
            f"its prior is Gaussian taps, but precoding.kind is {frame.precoding.kind}. Those precoders depend on the "
            "channel, so what the layers see is not Gaussian."
        )
    if observation.grid.interferer and frame.waveform == "otfs":
        raise NotApplicable("it takes an interferer for white noise, which one with OTFS's pilot and guard is not.")
    if observation.grid.interferer and "inr" not in observation.side_info:
        raise NotApplicable("there is an interferer, but the dataset does not have its inr.")


@dataclass(frozen=True)
class _Antennas:
    """How a channel of unit power lies across the layers and the receive antennas."""

    fading_layers: ComplexArray
    direct_layers: ComplexArray
    """Roots of the layers' covariance, (layer, ·), for the fading and for the line of sight."""
    rx_modes: FloatArray
    """(rx, mode): eigenvectors of the receive correlation, which fade independently."""
    fading_powers: FloatArray
    direct_gains: FloatArray
    """Both (mode,). The line of sight is the same on every link."""


@lru_cache(maxsize=16)
def _antennas(level: str, layers: int, precoding: Precoding | None, rx_present: tuple[bool, ...]) -> _Antennas:
    transmit, receive = LEVELS.get(level, LEVELS["low"])
    precoders = np.eye(layers)[None] if precoding is None else precoding.codebook()
    antennas = precoders.shape[1]
    across_rx = side_correlation(len(rx_present), receive)[np.ix_(rx_present, rx_present)]
    # Where the correlation leaves a choice, the constant puts the line of sight into one mode.
    powers, modes = np.linalg.eigh(across_rx + 1e-9)
    return _Antennas(
        fading_layers=_layer_root(precoders, side_correlation(antennas, transmit)),
        direct_layers=_layer_root(precoders, np.ones((antennas, antennas))) if precoding else np.ones((layers, 1)),
        rx_modes=modes,
        fading_powers=powers.clip(0),
        direct_gains=modes.sum(axis=0),
    )


def _layer_root(precoders: ComplexArray, across_antennas: FloatArray) -> ComplexArray:
    """Return a root of the layers' covariance, averaged over equally likely precoders (·, antenna, layer)."""
    powers, vectors = np.linalg.eigh(np.mean(precoders.swapaxes(1, 2) @ across_antennas @ precoders.conj(), axis=0))
    return vectors * np.sqrt(powers.clip(0))


@dataclass(frozen=True)
class _Channel:
    """All that the genie knows of one sample, on the receiver's clock."""

    delays: FloatArray
    fading_powers: FloatArray
    direct_powers: FloatArray
    in_label: BoolArray
    """These four are (path,)."""
    ray_shifts: FloatArray
    direct_shift: float
    direct_phasor: complex | None
    """The line of sight's phase factor at time zero, if it is known."""
    antennas: _Antennas
    noise: float
    interferer: float
    """Its power over that of one of our links."""


def _channel(grid: Grid, prior: JakesPrior, told: Mapping[str, Any], rx_present: BoolArray) -> _Channel:
    frame, numerology, profile = grid.require_frame(), grid.numerology, prior.profile
    clock = told["timing_offset"] + told.get("timing_error", 0.0)
    powers = prior.link_power * profile.powers
    doppler = told["doppler"] / numerology.sample_rate_hz
    offset = told.get("frequency_offset", 0.0) / numerology.sample_rate_hz
    slots_spanned = (frame.slots + frame.ahead)[-1] - frame.slots[0] + 1
    rays = jakes_ray_count(np.asarray(told["doppler"] / numerology.spacing_hz), slots_spanned).item()
    direct_shift = LINE_OF_SIGHT_DOPPLER * doppler + offset
    phase = None if frame.precoding else prior.line_of_sight_phase
    delays = profile.delays_in_samples(told["delay_spread"], numerology.sample_rate_hz)
    is_precursor = delays - told["timing_offset"] < -numerology.normal_prefix / 2
    noise = 10 ** (-told["snr"] / 10)
    return _Channel(
        delays=delays - clock,
        fading_powers=powers * ~profile.line_of_sight,
        direct_powers=powers * profile.line_of_sight,
        in_label=~(is_precursor & (grid.label == "drop_precursors")),
        ray_shifts=doppler * jakes_cosines(rays) + offset,
        direct_shift=direct_shift,
        direct_phasor=None if phase is None else np.exp(1j * (phase + 2 * np.pi * direct_shift * clock)),
        antennas=_antennas(str(told["mimo_correlation"]), grid.tx, frame.precoding, tuple(rx_present)),
        noise=noise + LEAST_NOISE,
        interferer=noise * 10 ** (told["inr"] / 10) / prior.link_power if grid.interferer else 0.0,
    )


class _Interference:
    """What the genie takes for white noise on the pilots: data, the pilots of other bundles, and an interferer."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        frame = grid.require_frame()
        symbols = list(frame.pilots.rows)
        data = frame.data_amplitude[frame.symbols_of(0)].astype(float) ** 2
        self._before, self._after = (np.roll(data, step, axis=0)[symbols].mean() for step in (1, -1))
        self._by_distance = _of_other_bundles(frame)
        # OTFS's data is whitened instead.
        if frame.waveform == "ofdm":
            self._by_distance += _power_by_distance(frame.pilots.occupied[symbols], data[symbols])
        # An interferer is taken to send what we do on these elements.
        self._of_interferer = frame.pilots.amplitude**2 + frame.pilots.data_amplitude[frame.pilots.occupied].mean() ** 2

    def __call__(self, channel: _Channel) -> FloatArray:
        """Return the power of noise and interference in each mode of the receive antennas."""
        antennas, other_cell = channel.antennas, channel.interferer * self._of_interferer
        still, moving = self._leakage(channel.delays)
        fading = np.sum(np.abs(antennas.fading_layers) ** 2) * (still + moving * np.mean(channel.ray_shifts**2))
        direct = np.sum(np.abs(antennas.direct_layers) ** 2) * (still + moving * channel.direct_shift**2)
        by_fading = antennas.fading_powers * (channel.fading_powers @ (fading + other_cell))
        by_direct = antennas.direct_gains**2 * (channel.direct_powers @ (direct + other_cell))
        return channel.noise + by_fading + by_direct

    def _leakage(self, delays: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return what one layer puts on a pilot through each path: at rest, and for each unit of its squared shift."""
        shares, distances = window_shares(self._grid, delays), np.arange(len(self._by_distance))
        by_cuts = (shares[:, None] * np.sinc(distances * shares[:, None])) ** 2 @ self._by_distance
        by_other_symbols = (1 - shares) * np.where(delays > 0, self._before, self._after)
        by_motion = self._grid.numerology.fft_size**2 * shares * (self._by_distance[1:] @ distances[1:] ** -2.0)
        return by_cuts + by_other_symbols, by_motion * self._grid.interference


def _power_by_distance(is_pilot: BoolArray, powers: FloatArray) -> FloatArray:
    """Return the mean power 0, 1, 2 … subcarriers from a pilot on its symbol. Both are (symbol, subcarrier)."""
    width = powers.shape[1]
    by_lag = sum(np.correlate(row, pilots, "full") for row, pilots in zip(powers, is_pilot, strict=True))
    return np.bincount(np.abs(np.arange(1 - width, width)), by_lag) / is_pilot.sum()


def _of_other_bundles(frame: Frame) -> FloatArray:
    """Return the power by distance of the pilots in other bundles, whose precoders the model does not have."""
    if len(frame.bundles) == 1:
        return np.zeros(frame.shape[1])
    symbols = list(frame.pilots.rows)
    is_pilot, powers = frame.pilots.occupied[symbols], np.mean(np.abs(frame.pilots.grid()[:, symbols]) ** 2, axis=0)
    outside = _power_by_distance(is_pilot, powers)
    for bundle in frame.bundles:
        inside = _power_by_distance(is_pilot[:, bundle], powers[:, bundle])
        outside[: len(inside)] -= inside * is_pilot[:, bundle].sum() / is_pilot.sum()
    return outside


class _FadingModel:
    """The linear map from the fading's coefficients, (case, layer·path, term), to the pilots, (case, window, ·)."""

    def __init__(self, signatures: ComplexArray, series: ComplexArray) -> None:
        """`signatures` are (window, layer·path, degree, used subcarrier), and `series` (window, term, degree)."""
        self._signatures = np.ascontiguousarray(signatures)
        self._series = series
        windows, taps, _, subcarriers = signatures.shape
        self._shape = taps, series.shape[1]
        smaller, larger = sorted([taps * series.shape[1], windows * subcarriers])
        self._is_small = windows <= FEW_WINDOWS or smaller**2 * larger <= MOST_DIRECT_PRODUCTS

    def forward(self, coefficients: ComplexArray) -> ComplexArray:
        windows, _, _, subcarriers = self._signatures.shape
        by_window = (coefficients.reshape(-1, self._shape[1]) @ self._series).reshape(windows, len(coefficients), -1)
        return (by_window @ self._signatures.reshape(windows, -1, subcarriers)).swapaxes(0, 1)

    def adjoint(self, received: ComplexArray) -> ComplexArray:
        windows, _, degrees, subcarriers = self._signatures.shape
        matched = received.conj().swapaxes(0, 1) @ self._signatures.reshape(windows, -1, subcarriers).swapaxes(1, 2)
        by_term = np.tensordot(matched.reshape(windows, -1, degrees), self._series, ((0, 2), (0, 2)))
        return by_term.conj().reshape(-1, *self._shape)

    def solve(self, received: ComplexArray, noise: float, power: float) -> ComplexArray:
        """Return the posterior mean of coefficients of that power."""
        if not self._is_small:
            return self._conjugate_gradients(self.adjoint(received), noise, power)
        loaded = self._gram + noise / power * np.eye(len(self._gram))
        if len(loaded) == received[0].size:
            return self.adjoint(_solve_each(loaded, received))
        return _solve_each(loaded, self.adjoint(received))

    @cached_property
    def _gram(self) -> ComplexArray:
        """AAᴴ or AᴴA of the map A, whichever is smaller."""
        by_window = self._series[:, None] @ self._signatures
        rows = np.moveaxis(by_window, 0, 2).reshape(-1, len(by_window) * by_window.shape[-1])
        return rows.T @ rows.conj() if rows.shape[1] <= len(rows) else rows.conj() @ rows.T

    @cached_property
    def _separable_gram(self) -> tuple[FloatArray, ComplexArray, ComplexArray]:
        """AᴴA as if all windows saw the paths alike: its eigenvalues, and eigenvectors over paths and over terms."""
        constants = np.moveaxis(self._signatures[:, :, 0], 1, 0).reshape(self._shape[0], -1)
        tap_powers, taps = np.linalg.eigh(constants.conj() @ constants.T / len(self._signatures))
        energies = np.vecdot(self._signatures, self._signatures).real.sum(axis=(0, 1))
        weighted = self._series * energies / (energies[0] + TINY)
        term_powers, terms = np.linalg.eigh(np.tensordot(self._series.conj(), weighted, ((0, 2), (0, 2))))
        return np.outer(tap_powers.clip(0), term_powers.clip(0)), taps, terms

    def _conjugate_gradients(self, matched: ComplexArray, noise: float, power: float) -> ComplexArray:
        """Each step costs no more than the pilots. Without ISI and ICI, a lattice of pilots needs only one."""
        powers, taps, terms = self._separable_gram
        solution = direction = np.zeros_like(matched)
        residual, size = matched, np.ones(1)
        for _ in range(MOST_ITERATIONS):
            descent = taps @ (taps.conj().T @ residual @ terms.conj() / (powers + noise / power)) @ terms.T
            size, earlier = _inner(residual, descent), size
            if size.max() < NEGLIGIBLE**2 * noise:
                break
            direction = descent + size / earlier * direction
            response = self.adjoint(self.forward(direction)) + noise / power * direction
            step = size / _inner(direction, response)
            solution, residual = solution + step * direction, residual - step * response
        return solution


def _solve_each(matrix: ComplexArray, cases: ComplexArray) -> ComplexArray:
    return np.linalg.solve(matrix, cases.reshape(len(cases), -1).T).T.reshape(cases.shape)


def _inner(left: ComplexArray, right: ComplexArray) -> FloatArray:
    return np.vecdot(left, right).real.sum(axis=1)[:, None, None] + TINY


def _posterior_means(
    model: _FadingModel, sight: ComplexArray, received: ComplexArray, channel: _Channel, modes: FloatArray
) -> tuple[ComplexArray, ComplexArray]:
    """Return the fading's coefficients, (rx mode, layer·path, term), and the line of sight's.

    The posterior is linear, so it is taken of the pilots and of the line of sight, which is then subtracted. `modes`
    has each receive mode's power and noise. Modes that agree in both share one solution.
    """
    gains, count = channel.antennas.direct_gains, len(sight)
    of_sight: dict[int, ComplexArray] = {}
    of_received: dict[int, ComplexArray] = {}
    precision, matched = np.eye(count, dtype=complex), np.zeros(count, complex)
    kinds = np.unique(np.log(modes).round(4), axis=0, return_inverse=True)[1].ravel()
    for kind in range(kinds.max() + 1):
        alike = np.flatnonzero(kinds == kind)
        power, noise = modes[alike[0]]
        cases = np.concatenate([sight, received[alike]])
        solved = model.solve(cases, noise, power)
        of_sight |= dict.fromkeys(alike, solved[:count])
        of_received |= dict(zip(alike, solved[count:], strict=True))
        # The line of sight shows in what the fading leaves over, and in how strong the fading must be to mimic it.
        misfits = (cases - model.forward(solved)).reshape(len(cases), -1) / np.sqrt(noise)
        evidence = np.concatenate([misfits, solved.reshape(len(cases), -1) / np.sqrt(power)], axis=1)
        precision += np.sum(gains[alike] ** 2) * evidence[:count].conj() @ evidence[:count].T
        matched += evidence[:count].conj() @ (gains[alike] @ evidence[count:])
    direct = np.linalg.solve(precision, matched) if channel.direct_phasor is None else np.array([channel.direct_phasor])
    fading = [of_received[mode] - gain * np.tensordot(direct, of_sight[mode], 1) for mode, gain in enumerate(gains)]
    return np.array(fading), direct


class _Genie:
    """What is the same for all samples on one grid."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._frame = frame = grid.require_frame()
        self._windows = PilotWindows(grid)
        self._interference = _Interference(grid)
        self._energy = float(np.sum(np.abs(frame.pilot_values) ** 2))
        """Of all pilots."""
        times = self._windows.times
        self._length = times.shape[1] * grid.interference
        self._centres = times.mean(axis=1)
        degrees = np.arange(MOST_DEGREES)
        within = 2 * (times[0] - self._centres[0]) / times.shape[1]
        self._polynomials = (legvander(within, degrees[-1]) * np.sqrt(2 * degrees + 1)).T.astype(np.complex64)
        """Legendre's, of unit power: (degree, time)."""

    def __call__(self, h_pilot: ComplexArray, channel: _Channel) -> ComplexArray:
        """Estimate one sample, (rx, layer, subcarrier, symbol), from its raw pilots (rx, layer, pilot)."""
        antennas, noises = channel.antennas, self._interference(channel)
        faintest = NEGLIGIBLE * noises / self._energy
        # Most modes of a correlated array are too weak to matter. With one tiny power, they share one solution.
        powers = np.where(antennas.fading_powers > faintest, antennas.fading_powers, 1e-30)
        modes = np.column_stack([powers, noises])
        series, at_symbols = self._series(channel.ray_shifts, faintest.min() / self._grid.rx)
        ramps = delay_ramps(channel.delays, self._grid.numerology)
        fading, sight = self._signatures(channel, ramps, series.shape[-1])
        received = self._windows.received(np.tensordot(antennas.rx_modes.T, h_pilot, 1))
        if isinstance(self._frame.pilots, EmbeddedPilot) and self._frame.payload != "none":
            whitener = _otfs_whitener(self._frame.pilots, channel, ramps, noises.mean())
            fading, sight, received = (np.tensordot(each, whitener, 1) for each in (fading, sight, received))

        estimate = np.empty(self._grid.shape, np.complex64)
        for bundle in self._frame.bundles:
            used = slice(*np.searchsorted(self._windows.used, [bundle.start, bundle.stop]))
            model = _FadingModel(fading[..., used], series)
            coefficients, direct = _posterior_means(model, sight[..., used], received[..., used], channel, modes)
            estimate[:, :, bundle] = ramps.T[bundle] @ self._gains(channel, coefficients, at_symbols, direct)
        return estimate

    def _series(self, ray_shifts: FloatArray, faintest: float) -> tuple[ComplexArray, ComplexArray]:
        """Return the terms that make a fading gain of unit power: (window, term, degree) and (term, symbol)."""
        by_degree = _legendre_series(self._length * ray_shifts)
        degrees = 1 + np.count_nonzero(np.mean(np.abs(by_degree[:, 1:]) ** 2, axis=0) > faintest)
        rays = np.exp(2j * np.pi * np.outer(ray_shifts, self._centres))[..., None] * by_degree[:, None, :degrees]
        mixtures, amplitudes, _ = np.linalg.svd(rays.reshape(len(rays), -1), full_matrices=False)
        count = max(1, np.count_nonzero(amplitudes**2 / rays[..., 0].size > faintest))
        terms = mixtures[:, :count].conj().T / np.sqrt(len(rays))
        at_symbols = np.exp(2j * np.pi * np.outer(ray_shifts, self._frame.symbol_middles))
        return terms @ rays.swapaxes(0, 1), terms @ at_symbols

    def _signatures(self, channel: _Channel, ramps: ComplexArray, degrees: int) -> tuple[ComplexArray, ComplexArray]:
        """Return what the fading puts on the pilots, (window, layer·path, degree, ·), and the line of sight."""
        windows, antennas = self._windows, channel.antennas
        shape = len(windows.times), self._grid.tx * len(ramps), degrees, len(windows.used)
        if np.prod(shape) > MOST_SIGNATURE_VALUES:
            raise NotApplicable(
                f"its model of a sample would fill {16 * np.prod(shape) / 1e9:.1f} GB, and may fill "
                f"{16 * MOST_SIGNATURE_VALUES / 1e9:.1f}. Use fewer slots, layers or carrier.resource_blocks."
            )
        fading = np.empty(shape, complex)
        sight = np.empty((antennas.direct_layers.shape[1], *windows.is_pilot.shape), complex)
        for window, times in enumerate(windows.times):
            arrivals = windows.through_paths(window, channel.delays, ramps)
            by_degree = windows.demodulate(window, arrivals[:, :, None], self._polynomials[:degrees])
            by_degree = by_degree * np.sqrt(channel.fading_powers)[:, None, None]
            fading[window] = np.tensordot(antennas.fading_layers.T, by_degree, 1).reshape(shape[1:])
            direct = np.sqrt(channel.direct_powers, dtype=np.float32) @ arrivals
            turning = phasors(channel.direct_shift * times)
            sight[:, window] = antennas.direct_layers.T @ windows.demodulate(window, direct, turning)
        return fading, sight

    def _gains(
        self, channel: _Channel, fading: ComplexArray, series: ComplexArray, direct: ComplexArray
    ) -> ComplexArray:
        """Return the gains of the label's paths, (rx, layer, path, symbol), from their coefficients."""
        antennas, links = channel.antennas, (self._grid.rx, self._grid.tx)
        by_link = antennas.fading_layers @ np.tensordot(antennas.rx_modes, fading, 1).reshape(*links, -1)
        gains = by_link.reshape(*links, len(channel.delays), -1) @ series * np.sqrt(channel.fading_powers)[:, None]
        turning = np.exp(2j * np.pi * channel.direct_shift * self._frame.symbol_middles)
        gains += np.multiply.outer(antennas.direct_layers @ direct, np.outer(np.sqrt(channel.direct_powers), turning))
        gains[:, :, ~channel.in_label] = 0
        return gains.astype(np.complex64)


def _legendre_series(turns: FloatArray) -> ComplexArray:
    """Return tones of so many turns in a window as sums of Legendre polynomials of unit power, (tone, degree)."""
    degrees = np.arange(MOST_DEGREES)
    phases = (1j * np.copysign(1, turns)[:, None]) ** degrees
    return phases * np.sqrt(2 * degrees + 1) * spherical_jn(degrees, np.pi * np.abs(turns)[:, None])


def _otfs_whitener(pilots: EmbeddedPilot, channel: _Channel, ramps: ComplexArray, noise: float) -> ComplexArray:
    """Return the matrix, (subcarrier, ·), that turns the received data and the noise into white noise of that power."""
    amplitudes = ramps * np.sqrt(pilots.layers * (channel.fading_powers + channel.direct_powers))[:, None]
    of_data = amplitudes.T @ amplitudes.conj() * guard_covariance(pilots, ramps.shape[1])
    identity = np.eye(len(of_data))
    return scipy.linalg.solve_triangular(np.linalg.cholesky(identity + of_data / noise), identity, lower=True).T
