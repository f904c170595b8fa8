"""Softens the pursuit's decisions: a path that it found may be noise or lie elsewhere, and it has missed faint ones.

Paths are taken to fall at random, at a rate that depends on their delay and power. Each found path in turn is left
out, and replaced by its posterior mean over nearby delays, their aliases, its power and its absence, while the others
adapt. Then every delay gets the posterior mean of a further path. The changes are small, so they are added up.

A *row* is one snapshot in one mode of time, scaled to unit noise. Axes: row r, level of power l, port p, found path n,
move o, bin b. A *column* is a port of a found path.
"""

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.estimators.pathfinder.doppler import Spectra
from chanest_xr.estimators.pathfinder.geometry import EARLY_SHARE, Geometry
from chanest_xr.estimators.pathfinder.paths import Paths
from chanest_xr.estimators.pathfinder.posterior import Member
from chanest_xr.phy.ofdm import phasors

LEVELS_DB = -np.arange(2.0, 44, 4.5)
"""A path's share of the signal."""
SCALES = np.geomspace(0.001, 0.2, 16)
"""Of the exponential distribution of delays, in FFT lengths. Before the timing point it is shorter."""
EARLY_SCALE = 0.35
PATH_COUNT = 20
FIRST_POWER_DB = -11
DECAY_DB = 4
SCATTER_DB = 4.5
"""A path's power is log-normal. Its median starts at the first, and decays so much over one scale."""
STRAY_DENSITY = 5e-4
"""Of found paths that suit no scale."""
STRAY_RATE = 0.3
"""So many paths a sample are expected outside the distribution."""
LEAST_OVERLAP = 0.45
"""A found path may move to any delay whose signature has so much of its own one's energy."""
WEAKEST_TIME_MODE = 1e-4
LEAST_SHARE = 0.3
"""What the window cuts off a faint path is made up for, but only down to this share."""
DAMPING = 0.75
"""Neighbours that move at once would each make up for the same misfit."""


def _density(delays: FloatArray, powers_db: FloatArray, scale: FloatArray) -> FloatArray:
    """Return the density of one path over delay, in FFT lengths, and power, in dB."""
    scaled = delays / scale
    in_delay = np.exp(-np.where(scaled < 0, -scaled / EARLY_SCALE, scaled)) / (scale * (1 + EARLY_SCALE))
    median_db = FIRST_POWER_DB - DECAY_DB * scaled.clip(0)
    return in_delay * np.exp(-0.5 * ((powers_db - median_db) / SCATTER_DB) ** 2) / (SCATTER_DB * np.sqrt(2 * np.pi))


def _energy(values: ComplexArray) -> FloatArray:
    return values.real**2 + values.imag**2


class _Found:
    """The posterior of the found paths' gains, given rows (r, pilot) and the SNR of each row's whole signal."""

    def __init__(self, geometry: Geometry, paths: Paths, rows: ComplexArray, snr: FloatArray) -> None:
        self.geometry = geometry
        self.bins = np.rint(paths.delays * geometry.circle).astype(int)
        powers = paths.powers * paths.shares**2
        powers[0] += 1 - paths.powers.sum()  # The line of sight has the rest.
        self.powers = powers / powers.sum()
        self._column_bins = np.add.outer(geometry.port_bins, self.bins).ravel()

        amplitudes = np.tile(np.sqrt(self.powers), geometry.ports)
        eigenvalues, modes = np.linalg.eigh(self.overlaps(self._column_bins).T * np.outer(amplitudes, amplitudes))
        self._modes = amplitudes[:, None] * modes
        self._variances = 1 / (eigenvalues.clip(0) + 1 / snr[:, None])
        self.covariances = (self._modes * self._variances[:, None]) @ self._modes.conj().T
        """(r, column, column)."""
        steering = phasors(np.outer(self._column_bins / -geometry.circle, geometry.offsets)) / geometry.pilots**0.5
        self.gains = (rows @ steering.conj().T @ self._modes.conj() * self._variances) @ self._modes.T
        self.residual = rows - self.gains @ steering

    def overlaps(self, bins: IntArray) -> ComplexArray:
        """Return the products, (..., column), of the columns' steering vectors with those of some bins."""
        return self.geometry.overlaps.take(self._column_bins - bins[..., None], mode="wrap")

    def explained(self, overlaps: ComplexArray) -> FloatArray:
        """Return the share, (..., r), that the found paths explain of steering vectors with these overlaps."""
        return _energy(overlaps @ self._modes.conj()) @ self._variances.T


class _LeftOut:
    """The posterior with each found path in turn left out, as seen from the places, (n, o), to which it may move.

    Leaving a path out is conditioning the posterior on its gains being zero.
    """

    def __init__(self, found: _Found, places: IntArray) -> None:
        self._found = found
        self._places = places
        paths, port_bins = len(places), found.geometry.port_bins
        self._own = np.arange(len(port_bins) * paths).reshape(-1, paths).T
        """(n, p): each path's columns."""
        self._overlaps = found.overlaps((places[:, None] + port_bins[:, None]).reshape(paths, -1))
        """(n, p·o, column)."""
        self._whitening = self._whiten_own_gains()
        self._influence = self._whitening @ found.covariances[:, self._own].swapaxes(0, 1)
        """(n, r, p, column): the covariance of a path's whitened gains with all gains."""
        self._coupling = self._couple_to_places()

    def _whiten_own_gains(self) -> ComplexArray:
        """Return the matrices, (n, r, p, p), that give each path's gains a posterior of unit variance."""
        covariances = self._found.covariances[:, self._own[:, :, None], self._own[:, None]]
        return np.linalg.inv(np.linalg.cholesky(covariances.swapaxes(0, 1)))

    def _couple_to_places(self) -> ComplexArray:
        """Return the covariance, (n, r, p, p·o), of a path's whitened gains with what the fit puts at its places."""
        paths, rows, ports, columns = self._influence.shape
        coupling = self._influence.reshape(paths, -1, columns) @ self._overlaps.swapaxes(1, 2)
        return coupling.reshape(paths, rows, ports, -1)

    def _whitened(self, own_gains: ComplexArray) -> ComplexArray:
        """Return (n, r, 1, p) from each path's own gains (n, r, p)."""
        return own_gains[:, :, None] @ self._whitening.swapaxes(2, 3)

    def products(self, of_residual: ComplexArray) -> ComplexArray:
        """Return the products of the places' steering vectors with what the other paths leave: (n, r, p, o).

        `of_residual` holds those of every bin with what all paths leave: (r, p, b).
        """
        at_places = of_residual[:, :, self._places].transpose(2, 0, 1, 3)
        restored = self._whitened(self._found.gains[:, self._own].swapaxes(0, 1)) @ self._coupling.conj()
        return at_places + restored.reshape(at_places.shape)

    def unexplained(self) -> FloatArray:
        """Return the share of each place's steering vector that the other paths cannot make: (n, r, p, o)."""
        by_all = self._found.explained(self._overlaps).swapaxes(1, 2)
        by_others = by_all - _energy(self._coupling).sum(axis=2)
        return (1 - by_others).clip(0).reshape(*self._coupling.shape[:3], -1)

    def changes_of_found(self, replacements: ComplexArray) -> ComplexArray:
        """Return how all found gains change, (n, r, column), when each path gives way to gains (n, r, p, o)."""
        found = self._found
        taken_off = replacements.reshape(*replacements.shape[:2], -1) @ self._overlaps
        changes = -(found.covariances @ taken_off.transpose(1, 2, 0)).transpose(2, 0, 1)
        own_gains = np.take_along_axis(found.gains + changes, self._own[:, None], axis=2)
        return changes - (self._whitened(own_gains) @ self._influence.conj())[:, :, 0]


class FaintPaths:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        bins = np.arange(geometry.circle)
        delays = (bins / geometry.circle + EARLY_SHARE) % 1 - EARLY_SHARE
        is_labelled = delays >= geometry.receiver.earliest_labelled
        self._to_label = (is_labelled / geometry.window_shares(delays).clip(LEAST_SHARE)).astype(np.float32)
        places = (geometry.pair_of[:, None], geometry.port_of[:, None], geometry.from_first_pilot % geometry.circle)
        self._sources = np.ravel_multi_index(places, (len(geometry.first_ports), geometry.ports, geometry.circle))
        self._port_bins = np.add.outer(geometry.port_bins, bins) % geometry.circle
        cell = (LEVELS_DB[0] - LEVELS_DB[1]) / geometry.circle
        rates = PATH_COUNT * cell * _density(delays, LEVELS_DB[:, None], SCALES[:, None, None])
        strays = (1 + np.where(delays < 0, -delays / EARLY_SCALE, delays) / 0.05) ** -6.0
        rates += STRAY_RATE * strays / (strays.sum() * len(LEVELS_DB))
        self._rates = rates.reshape(len(SCALES), -1).astype(np.float32)

        # Delays whose steering vectors overlap are rival explanations of one peak.
        overlap = _energy(geometry.overlaps[self._port_bins]).sum(axis=0)
        # Exact aliases are no moves: only their distance from the bins would tell them apart.
        told_apart = np.minimum(bins, geometry.circle - bins) <= geometry.period / 2
        self._moves = np.flatnonzero((overlap > LEAST_OVERLAP) & told_apart)
        self._rivalry = scipy.fft.rfft(np.minimum(2 * overlap, 1) * (overlap > 0.1))

    def __call__(self, member: Member, paths: Paths, spectra: Spectra, symbols: int) -> ComplexArray:
        """Return what to add to a member's estimate: (rx·patch, layer, symbol, subcarrier)."""
        geometry = self._geometry
        time_powers, analysis, to_symbols = _mean_spectrum(spectra, member.weights.sum(axis=1), symbols)
        snapshots = np.concatenate([fit.snapshots.values for fit in member.fits])
        counts = [len(fit.snapshots.values) for fit in member.fits]
        levels, noises = np.repeat([(fit.level, fit.noise) for fit in member.fits], counts, axis=0).T
        rows = (analysis.T @ snapshots).swapaxes(2, 3) / np.sqrt(noises)[:, None, None, None, None]
        """(rx, patch, mode of time, pair, pilot)."""
        snr = np.empty(rows.shape[:-1])
        snr[:] = np.outer(levels / noises * geometry.pilots / geometry.ports, time_powers)[:, None, :, None]
        changes = self._changes(paths, rows.reshape(-1, geometry.pilots), snr.ravel())

        responses = scipy.fft.fft(changes * self._to_label).reshape(*rows.shape[:3], -1).take(self._sources, axis=3)
        responses *= np.sqrt(noises / geometry.pilots, dtype=np.float32)[:, None, None, None, None]
        return to_symbols @ responses.reshape(-1, *responses.shape[2:]).swapaxes(1, 2)

    def _changes(self, paths: Paths, rows: ComplexArray, snr: FloatArray) -> ComplexArray:
        """Return the changes of the gains in every bin: (r, p, b)."""
        geometry = self._geometry
        found = _Found(geometry, paths, rows, snr)
        products = geometry.by_bin(found.residual.astype(np.complex64)).take(self._port_bins, axis=1)
        ratios = np.outer(10 ** (LEVELS_DB / 10), snr).astype(np.float32)
        rates = self._likely_rates(found)
        changes = self._further_paths(products, ratios, rates)

        places = np.add.outer(found.bins, self._moves) % geometry.circle
        left_out = _LeftOut(found, places)
        replacements = _replacements(left_out.products(products), left_out.unexplained(), ratios, rates[:, places])
        # A line of sight is beyond doubt.
        doubted = slice(1 if paths.los_power else 0, None)
        for own_places, gains in zip(places[doubted], replacements[doubted], strict=True):
            changes[:, :, own_places] += DAMPING * gains
        adapting = DAMPING * left_out.changes_of_found(replacements)[doubted].sum(axis=0)
        np.add.at(changes.T, found.bins, adapting.reshape(len(rows), geometry.ports, -1).T)
        return changes

    def _likely_rates(self, found: _Found) -> FloatArray:
        """Return the paths to expect, (l, b), averaged over the scales that suit the found ones but the strongest."""
        powers_db = 10 * np.log10(found.powers[1:] + 1e-9)
        densities = _density(found.bins[1:] / self._geometry.circle, powers_db, SCALES[:, None]) + STRAY_DENSITY
        log_odds = np.log(densities).sum(axis=1)
        odds = np.exp(log_odds - log_odds.max()) + 1e-6
        return ((odds / odds.sum()).astype(np.float32) @ self._rates).reshape(len(LEVELS_DB), -1)

    def _further_paths(self, products: ComplexArray, ratios: FloatArray, rates: FloatArray) -> ComplexArray:
        """Return the posterior mean of a further path's gains, from the residual's products (r, p, b)."""
        shrinks = ratios / (1 + ratios)
        costs = self._geometry.ports * np.log1p(ratios).sum(axis=1, keepdims=True)
        odds = rates * np.exp((shrinks @ _energy(products).sum(axis=1) - costs).clip(-40, 25))
        rivals = scipy.fft.irfft(scipy.fft.rfft(odds.sum(axis=0, dtype=float)) * self._rivalry)
        return products * (shrinks.T @ (odds / (1 + rivals.clip(0)).astype(np.float32)))[:, None]


def _replacements(
    products: ComplexArray, unexplained: FloatArray, ratios: FloatArray, rates: FloatArray
) -> ComplexArray:
    """Return the posterior mean, (n, r, p, o), of what replaces each found path. Ratios are (l, r), rates (l, n, o)."""
    ratios = ratios[:, None, :, None, None]
    spreads = 1 + ratios * unexplained.astype(np.float32)
    shrinks = ratios / spreads
    by_row = shrinks * _energy(products).astype(np.float32) - np.log(spreads)
    log_odds = by_row.sum(axis=(2, 3)) + np.log(rates)
    # The odds are against there being no path.
    peak = log_odds.max(axis=(0, 2), keepdims=True).clip(0)
    odds = np.exp((log_odds - peak).clip(-40))
    odds /= np.exp(-peak) + odds.sum(axis=(0, 2), keepdims=True)
    return products * np.einsum("lnrpo,lno->nrpo", shrinks, odds)


def _mean_spectrum(
    spectra: Spectra, weights: FloatArray, symbols: int
) -> tuple[FloatArray, ComplexArray, ComplexArray]:
    """Return the eigenvalues and analysis of the weighted mean covariance in time, and the map from it to the symbols.

    That map carries the sum of the weights.
    """
    observations = spectra.powers.shape[1]
    crosses = (weights @ spectra.crosses.reshape(len(weights), -1)).reshape(-1, observations)
    powers, modes = np.linalg.eigh(crosses[symbols : symbols + observations] / weights.sum())
    strong = powers > WEAKEST_TIME_MODE
    to_symbols = crosses[:symbols] @ modes[:, strong] / powers[strong]
    return powers[strong], modes[:, strong].conj(), to_symbols.astype(np.complex64)
