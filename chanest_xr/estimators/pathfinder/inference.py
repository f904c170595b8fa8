"""Estimates one sample's patches, in these steps:

1. `subspaces` turns the receive antennas into their modes.
2. Hypotheses on the delays come from `paths`, which finds them in the pilots, from `templates`, which stretches and
   shifts the 3GPP profiles, and from `envelopes`, which has no paths.
3. `posterior` weighs each by its `evidence` under every spectrum of `doppler`, and averages their estimates.
4. `interference` cancels ISI and ICI and reads how fast the paths change, and the likeliest are weighed again.
5. `faint` softens the decisions on the paths that were found.
"""

from functools import cached_property, lru_cache

import numpy as np

from chanest_xr.arrays import ComplexArray, IntArray
from chanest_xr.estimators.pathfinder import Patches
from chanest_xr.estimators.pathfinder.doppler import DopplerModel, Timing
from chanest_xr.estimators.pathfinder.envelopes import Envelopes
from chanest_xr.estimators.pathfinder.evidence import Hypothesis, Snapshots
from chanest_xr.estimators.pathfinder.faint import FaintPaths
from chanest_xr.estimators.pathfinder.geometry import Geometry, Receiver
from chanest_xr.estimators.pathfinder.interference import Interference
from chanest_xr.estimators.pathfinder.paths import Paths, Pursuit
from chanest_xr.estimators.pathfinder.posterior import Posterior
from chanest_xr.estimators.pathfinder.subspaces import Modes, antenna_modes, mix, principal_modes
from chanest_xr.estimators.pathfinder.templates import Templates
from chanest_xr.estimators.protocol import Grid
from chanest_xr.phy.pilots import Lattice

MOST_SEARCHED_POSITIONS = 4
"""More are first reduced to their principal modes."""
OVERFITTED_SHARE = 0.05
"""About so much of the pilots' power that the pursuit explains is noise."""
SEARCHED_AGAIN_BELOW = 0.4
"""If cancelling the interference leaves this share of the noise, it may have hidden paths."""
WORTH_SOFTENING = 0.2
"""The least weight of found paths."""


class _Search:
    """Proposes hypotheses on the delays. It is the same for all slots."""

    def __init__(self, lattice: Lattice, receiver: Receiver) -> None:
        self.geometry = Geometry(lattice, receiver)
        self.faint_paths = FaintPaths(self.geometry)
        self._envelopes = Envelopes(self.geometry)
        self._pursuit = Pursuit(self.geometry)

    @cached_property
    def _templates(self) -> Templates:
        return Templates(self.geometry)

    def __call__(self, snapshots: ComplexArray, templates: bool) -> tuple[list[Hypothesis], float, float]:
        """Return hypotheses, found paths first, the amplitude that they take as one, and the signal's power in it."""
        geometry, spread = self.geometry, 1.0
        if snapshots.shape[3] > MOST_SEARCHED_POSITIONS:
            in_time = principal_modes(geometry, np.moveaxis(snapshots, 3, 0))
            snapshots, spread = in_time.to_modes[: in_time.searched] @ snapshots, in_time.mean_signal
        rms = np.sqrt(np.vdot(snapshots, snapshots).real / snapshots.size)
        snapshots = snapshots / rms
        envelopes, signal, density = self._envelopes(snapshots)
        correlations = geometry.correlations(snapshots)
        paths = self._pursuit(correlations, density)
        signal = max(signal, 1 - paths[0].noise - OVERFITTED_SHARE)
        if templates:
            paths += self._templates(snapshots, correlations, signal, paths[0].noise)
        return [*paths, *envelopes], rms, signal * spread


_search = lru_cache(maxsize=4)(_Search)
_doppler_model = lru_cache(maxsize=8)(DopplerModel)


class Inference:
    """All that is the same for every sample with these patches."""

    def __init__(self, grid: Grid, patches: Patches) -> None:
        self.patches = patches
        self._has_interferer = grid.interferer
        self._search = _search(patches.lattice, Receiver.of(grid))
        self._geometry = self._search.geometry
        lattice = patches.lattice
        symbols = np.add.outer(patches.runs * lattice.shape[0], lattice.symbols).reshape(len(patches.runs), -1)
        self._interference = Interference.of(grid, self._geometry, symbols, patches.starts)
        timing = self._timing(grid, symbols[-1])
        self._of_gains = _doppler_model(timing, False)
        self._of_slopes = _doppler_model(timing, self._interference is not None)

    def _timing(self, grid: Grid, pilot_symbols: IntArray) -> Timing:
        """All runs of slots are timed as the last, which leads to the slots ahead."""
        frame, size, run = grid.require_frame(), grid.numerology.fft_size, self.patches.runs[-1]
        numbers = frame.symbol_numbers[pilot_symbols]
        seen = frame.symbol_middles[pilot_symbols]
        if grid.interference:
            seen = grid.numerology.window_starts(numbers, grid.cp_fraction) + size / 2
        positions = self._by_position(seen[:, None])[:, 0]
        middles = frame.symbol_middles[run[0] * frame.slot_symbols :]
        return Timing(
            positions=tuple((positions - positions[0]) / size),
            symbols=tuple((middles - positions[0]) / size),
            slots=len(run),
            allocated=tuple(frame.pilots.allocated),
            predicts=bool(frame.ahead),
            slope_gain=self._interference.slope_gain if self._interference else 0.0,
        )

    def _by_position(self, values: ComplexArray) -> ComplexArray:
        """Return (..., position, pilot) from (..., pilot symbol, pilot)."""
        lattice = self.patches.lattice
        by_slot = values.reshape(*values.shape[:-2], -1, len(lattice.symbols), values.shape[-1])
        return lattice.average_adjacent(by_slot).reshape(*values.shape[:-2], -1, values.shape[-1])

    def __call__(self, raw: ComplexArray, templates: bool) -> ComplexArray:
        """Return (rx, patch, layer, symbol, subcarrier) from raw pilots, (rx, patch, layer, pilot symbol, pilot)."""
        geometry = self._geometry
        shape = (*raw.shape[:3], self._of_gains.symbols, geometry.subcarriers)
        snapshots = self._by_position(raw.take(geometry.first_ports, axis=2))
        if not snapshots.any():
            return np.zeros(shape, np.complex64)
        antennas = antenna_modes(geometry, snapshots, self._has_interferer)
        snapshots = mix(antennas.to_modes, snapshots)
        hypotheses, rms, signal = self._search(snapshots[: antennas.searched], templates)
        sample = _Sample(geometry, antennas, signal)
        posterior = sample.weigh(self._of_gains, hypotheses, snapshots / rms, None)
        if self._interference and self._interference.can_be_read(posterior, hypotheses[0], self._of_gains.is_sparse):
            posterior = self._with_slopes(sample, mix(antennas.to_modes / rms, raw), posterior, templates)
        elif self._of_gains.is_long:
            posterior = sample.weigh(self._of_gains, posterior.likeliest(), snapshots / rms, posterior)
        return mix((rms * antennas.from_modes).astype(np.complex64), self._estimate(posterior).reshape(shape))

    def _with_slopes(self, sample: "_Sample", raw: ComplexArray, first: Posterior, templates: bool) -> Posterior:
        """Return the posterior given the pilots without their interference, and the slopes."""
        assert self._interference
        model = self._of_slopes
        at_positions = slice(model.symbols, None)
        snapshots = self._interference(raw, first.channel(at_positions))
        second = sample.weigh(model, first.likeliest(), snapshots, first)
        if second.best.noise > SEARCHED_AGAIN_BELOW * first.best.noise:
            return second
        snapshots = self._interference(raw, second.channel(at_positions))
        further, _, _ = self._search(snapshots[: sample.antennas.searched, :, :, : model.positions], templates)
        return sample.weigh(model, second.likeliest() + further, snapshots, second)

    def _estimate(self, posterior: Posterior) -> ComplexArray:
        """Return (rx·patch, layer, symbol, subcarrier)."""
        symbols = self._of_gains.symbols
        estimate = posterior.channel(slice(symbols)).as_labelled()
        for member in posterior.members:
            paths = member.hypothesis
            if isinstance(paths, Paths) and paths.found and member.weights.sum() > WORTH_SOFTENING:
                estimate += self._search.faint_paths(member, paths, posterior.spectra, symbols)
        return estimate


class _Sample:
    """A sample's antenna modes, and the power of its signal in those that are searched."""

    def __init__(self, geometry: Geometry, antennas: Modes, signal: float) -> None:
        self._geometry, self.antennas, self._signal = geometry, antennas, signal

    def weigh(
        self, model: DopplerModel, hypotheses: list[Hypothesis], snapshots: ComplexArray, earlier: Posterior | None
    ) -> Posterior:
        groups = [
            Snapshots(self._geometry, snapshots[modes], self._signal * share) for modes, share in self.antennas.groups
        ]
        return Posterior(self._geometry, model, hypotheses, groups, earlier)
