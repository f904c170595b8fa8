"""The filters of the input grid, for data without raw pilots."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy.fft

from chanest_xr.arrays import ComplexArray, FloatArray, IntArray
from chanest_xr.estimators.lmmse.statistics import Covariances, EvenChoice, Training, leading_modes, scaled_samples
from chanest_xr.estimators.protocol import Batches, Grid, Observation
from chanest_xr.estimators.wiener import COMPLEX_FLOPS, TINY, WienerFilter
from chanest_xr.phy.frame import Frame
from chanest_xr.phy.patterns import MaskedPilots

LEAST_EMPTY_SHARE = 0.01
"""An input that is zero on more of its elements, where the label is not, may hold only pilots."""
MOST_MODES = 32
SAMPLES_A_MODE = 8
LONGEST_RUN = 16
"""More symbols than this are filtered in runs."""
MOST_CLASSES = 9
SAMPLES_A_CLASS = 40
KEPT_SAMPLES = 1024
BORROWED_ROWS = 5
"""How much of the whole set's statistics each class takes, for the sake of what it lacks."""


class InputFilter:
    """A regression on the input. If that has gaps, and does better so, its values are taken as pilots instead."""

    reads = ("h_input",)

    def __init__(self, grid: Grid, batches: Batches) -> None:
        candidates: list[_RegressionFilter | _SparseFilter] = [_RegressionFilter(grid, batches)]
        h_input, label = next(scaled_samples(batches, from_pilots=False))
        if np.mean((h_input == 0) & (label != 0)) > LEAST_EMPTY_SHARE:
            training = Training(grid, batches)
            mask = np.ascontiguousarray(h_input[0, 0] != 0).tobytes()
            candidates += [_SparseFilter(covariances, mask) for covariances in training.covariances()]
            candidates.sort(key=training.error)
        self._filter = candidates[0]

    def __call__(self, observation: Observation) -> ComplexArray:
        return self._filter(observation.h_input)

    def flops(self, grid: Grid) -> int:
        return grid.rx * grid.tx * self._filter.link_flops(grid)


@dataclass(frozen=True)
class _SparseFilter:
    """Takes each link's values other than zero for its least-squares pilots. They may lie anywhere."""

    covariances: Covariances
    usual_mask: bytes

    def __call__(self, h_input: ComplexArray) -> ComplexArray:
        estimates = np.zeros_like(h_input)
        for link in map(tuple, np.argwhere(h_input.any(axis=(-2, -1)))):
            mask = h_input[link] != 0
            wiener = _mask_filter(self.covariances, mask.tobytes(), len(mask))
            estimates[link] = wiener(h_input[link].T[mask.T][None, None, None])[0, 0, 0]
        return estimates

    def link_flops(self, grid: Grid) -> int:
        return _mask_filter(self.covariances, self.usual_mask, grid.subcarriers).flops(rx=1)


@lru_cache(maxsize=16)
def _mask_filter(covariances: Covariances, mask: bytes, subcarriers: int) -> WienerFilter:
    # The covariances are by subcarrier and symbol, so the spacing is not read.
    frame = Frame(MaskedPilots.of(np.frombuffer(mask, bool).reshape(subcarriers, -1).T, spacing_khz=15))
    return WienerFilter(covariances.models(Grid(subcarriers, frame.shape[0], 1, 1, frame)))


class _RegressionFilter:
    """It assumes nothing of what made the input.

    A response is taken apart into the labels' leading modes and the delays of the rest. For each of these components,
    and each class of noisiness, a regression gives the label's symbols from the input's.
    """

    def __init__(self, grid: Grid, batches: Batches) -> None:
        """Go through the training set twice: for the components and classes, then for the regressions."""
        self._runs = _runs(grid.symbols)
        inputs, labels = _some_responses(grid, batches)
        modes = min(MOST_MODES, len(labels) // SAMPLES_A_MODE)
        directions = leading_modes(labels, modes)[1] if modes else np.zeros((grid.subcarriers, 0))
        self._directions = directions.astype(np.complex64)

        # Noise shows in the components where the labels have the least power.
        label_powers = np.mean(np.abs(self._components(labels)) ** 2, axis=0)
        input_powers = np.abs(self._components(inputs)) ** 2
        explained = label_powers / (input_powers.mean(axis=0) + TINY)
        self._quiet = explained <= np.median(explained)
        classes = int(np.clip(len(labels) // SAMPLES_A_CLASS, 1, MOST_CLASSES))
        self._edges = np.quantile(self._noisiness(input_powers), np.arange(1, classes) / classes)
        self._filters = self._regress(batches, classes)

    def __call__(self, h_input: ComplexArray) -> ComplexArray:
        """Filter inputs shaped (sample, rx, tx, subcarrier, symbol)."""
        estimates = np.empty_like(h_input)
        for estimate, sample in zip(estimates, h_input, strict=True):
            rows = self._rows(sample)
            filtered = (rows @ self._filters[self._class_of(rows)]).reshape(len(rows), *sample.shape[:2], -1)
            responses = self._responses(np.moveaxis(filtered, 0, -1))
            estimate[..., self._runs.ravel()] = responses.swapaxes(-1, -2)
        return estimates

    def link_flops(self, grid: Grid) -> int:
        of_response = 3 * COMPLEX_FLOPS * self._directions.size + 2 * 5 * grid.subcarriers * np.log2(grid.subcarriers)
        return round(self._runs.size * of_response + COMPLEX_FLOPS * len(self._runs) * self._filters[0].size)

    def _components(self, responses: ComplexArray) -> ComplexArray:
        """Return (..., component) from (..., subcarrier)."""
        in_modes = responses @ self._directions.conj()
        rest = responses - in_modes @ self._directions.T
        return np.concatenate([in_modes, scipy.fft.ifft(rest, norm="ortho")], axis=-1)

    def _responses(self, components: ComplexArray) -> ComplexArray:
        """Invert `_components`."""
        in_modes, by_delay = np.split(components, [self._directions.shape[1]], axis=-1)
        return in_modes @ self._directions.T + scipy.fft.fft(by_delay, norm="ortho")

    def _rows(self, sample: ComplexArray) -> ComplexArray:
        """Return (component, link·run, symbol of the run) from (rx, tx, subcarrier, symbol)."""
        responses = sample.swapaxes(-1, -2)[:, :, self._runs.ravel()]
        components = self._components(responses.reshape(-1, responses.shape[-1]))
        return np.ascontiguousarray(components.T).reshape(components.shape[1], -1, self._runs.shape[1])

    def _noisiness(self, powers: FloatArray) -> FloatArray:
        return powers[..., self._quiet].sum(axis=-1) / (powers.sum(axis=-1) + TINY)

    def _class_of(self, rows: ComplexArray) -> int:
        return int(np.searchsorted(self._edges, self._noisiness(np.square(np.abs(rows), dtype=float).sum(axis=(1, 2)))))

    def _regress(self, batches: Batches, classes: int) -> ComplexArray:
        """Return the filters, (class, component, input symbol, label symbol)."""
        sums = [_Regression(len(self._quiet), self._runs.shape[1]) for _ in range(classes)]
        for sample, label in scaled_samples(batches, from_pilots=False):
            rows = self._rows(sample)
            sums[self._class_of(rows)].add(rows, self._rows(label))
        products = [regression.products() for regression in sums]
        pooled = sum(products) / sum(regression.rows for regression in sums)
        return np.array(
            [
                _solve(own + BORROWED_ROWS * pooled, regression.rows + BORROWED_ROWS)
                for own, regression in zip(products, sums, strict=True)
            ],
            np.complex64,
        )


class _Regression:
    """Sums the products of inputs with inputs and labels. Rows wait until there are enough for a quick product."""

    def __init__(self, components: int, symbols: int) -> None:
        self.rows = 0
        self._sums = np.zeros((components, symbols, 2 * symbols), complex)
        self._waiting: list[ComplexArray] = []

    def add(self, inputs: ComplexArray, labels: ComplexArray) -> None:
        self._waiting.append(np.concatenate([inputs, labels], axis=-1))
        self.rows += inputs.shape[1]
        if len(self._waiting) * inputs.shape[1] >= 32:
            self.products()

    def products(self) -> ComplexArray:
        """Return (component, input symbol, input symbol and then label symbol)."""
        if self._waiting:
            rows = np.concatenate(self._waiting, axis=1, dtype=complex)
            self._sums += rows[..., : self._sums.shape[1]].conj().swapaxes(1, 2) @ rows
            self._waiting = []
        return self._sums


def _solve(products: ComplexArray, rows: int) -> ComplexArray:
    """Return each component's regression. The fewer its rows, the nearer it stays to one gain for all symbols."""
    auto, cross = np.split(products, 2, axis=-1)
    symbols = auto.shape[-1]
    power = np.trace(auto, axis1=1, axis2=2).real[:, None, None]
    power += 1e-12 * power.mean() + TINY
    plain = np.trace(cross, axis1=1, axis2=2)[:, None, None] / power * np.eye(symbols)
    # An input that is interpolated from a few symbols has a singular covariance.
    ridge = 1e-9 * power
    regressed = np.linalg.solve(auto + ridge * np.eye(symbols), cross + ridge * plain)
    return plain + (regressed - plain) * max(0, 1 - symbols / rows)


def _runs(symbols: int) -> IntArray:
    """Return runs of equal length, (run, symbol), that cover all symbols."""
    count = -(-symbols // LONGEST_RUN)
    length = -(-symbols // count)
    return np.add.outer(np.linspace(0, symbols - length, count).round().astype(int), np.arange(length))


def _some_responses(grid: Grid, batches: Batches) -> tuple[ComplexArray, ComplexArray]:
    """Return one response of the input and of the label from each of some samples: both (sample, subcarrier)."""
    kept: EvenChoice[ComplexArray] = EvenChoice(KEPT_SAMPLES)
    random = np.random.default_rng(0)
    for sample, label in scaled_samples(batches, from_pilots=False):
        rx, tx, symbol = random.integers([grid.rx, grid.tx, grid.symbols])
        kept.offer(np.array([sample[rx, tx, :, symbol], label[rx, tx, :, symbol]]))
    inputs, labels = np.array(kept.items).swapaxes(0, 1)
    return inputs, labels
