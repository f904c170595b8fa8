"""One sample's rounds of detection, decoding and channel estimation. Grids end in (slot, symbol, subcarrier)."""

from functools import lru_cache

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.protocol import Grid, Observation
from chanest_xr.estimators.turbo.channel import ChannelModel, Evidence, Patches, power
from chanest_xr.estimators.turbo.leakage import Leakage
from chanest_xr.estimators.turbo.separation import Beliefs, Residuals, Separation
from chanest_xr.phy.coding.decoder import Decoder
from chanest_xr.phy.demapping import data_order, demap, likeliest, soft_symbols
from chanest_xr.phy.whitening import Whitener

_MOST_ROUNDS = 16
_ROUNDS_WITH_KNOWN_DATA = 3
# The rounds end when the channel moves by this share of its own error variance.
_SETTLED = 0.02
# Or when the log of the unexplained power has risen by this much. The round in which it was least then counts.
_ASTRAY = 0.03
_DECODER_ITERATIONS = 8
_LEAST_NOISE = 1e-7
_PROBES_PER_SYMBOL = 200
_CANDIDATES = np.linspace(0, 1, 14)
_EVIDENCE = 2.0
_DAMPING = 0.3
# Data could lock the channel to a wrong phase, and so counts little, where the expected error or the scatter beyond it
# is above these shares of the channel's power.
_TRUSTED_ERROR = 0.15
_TRUSTED_SCATTER = 0.05
# So does data with more than this variance if there is an interferer, which its means would partly follow.
_TRUSTED_VARIANCE = 0.2
# Unknown data shows the channel's size but not its phase. These keep a step that treats both alike from overshooting.
_LEAST_FREEDOM = 0.25
_STIFFNESS = 0.4


def receive(observation: Observation, start: ComplexArray) -> tuple[ComplexArray, FloatArray]:
    """Return the channel and the LLRs of a frame with nothing ahead, from an estimate that the pilots gave."""
    layout = _layout(observation.grid)
    channel, llr = start.copy(), np.zeros((len(start), *data_order(layout.frame).llr_shape), np.float32)
    for sample, (received, first) in enumerate(zip(observation.received.mT, start.mT, strict=True)):
        size = np.sqrt(power(received.astype(complex)).mean())
        if size > 0 and np.isfinite(size) and first.any():
            # Correlated antennas become beams of unequal power, so the weak ones bring in less noise.
            by_antenna = first.reshape(len(first), -1) / size
            beams = np.linalg.eigh(by_antenna @ by_antenna.conj().T)[1]
            y, h = (np.tensordot(beams.conj().T / size, each, 1).astype(np.complex64) for each in (received, first))
            decoder = observation.decoder and observation.decoder[[sample]]
            refined, llr[sample] = Receiver(layout, y, h, decoder).run()
            channel[sample] = np.tensordot(beams * size, refined, 1).mT
    return channel, llr


class Layout:
    """What all samples of one grid share. The band is padded to whole patches."""

    def __init__(self, grid: Grid) -> None:
        self.frame = frame = grid.require_frame()
        self.patches = Patches(frame)
        self.leakage = Leakage(grid, self.patches)
        self.known, self.amplitudes = self.padded(frame.known), self.padded(frame.data_amplitude)
        self.has_data, self.has_pilot = self.amplitudes > 0, power(self.known).sum(axis=0) > 0
        self.is_sent = self.has_data | self.has_pilot
        self.per_amplitude = self.has_data / np.where(self.has_data, self.amplitudes, 1)
        self.has_interferer = grid.interferer
        middles = frame.symbol_middles[: frame.slot_symbols]
        self.times = (middles - middles[0]) / (frame.numerology.fft_size + frame.numerology.prefix)

    def padded(self, grid: np.ndarray) -> np.ndarray:
        """Return a frame's (..., symbol, subcarrier) as (..., slot, symbol, subcarrier)."""
        whole = np.zeros((*grid.shape[:-1], self.patches.count * self.patches.width), grid.dtype)
        whole[..., : grid.shape[-1]] = grid
        return whole.reshape(*grid.shape[:-2], -1, self.frame.slot_symbols, whole.shape[-1])

    def cropped(self, grid: np.ndarray) -> np.ndarray:
        """Invert `padded`."""
        return grid.reshape(*grid.shape[:-3], -1, grid.shape[-1])[..., : self.frame.shape[1]]

    def probes(self, grid: np.ndarray) -> np.ndarray:
        """Return some elements of all layers in each symbol, shaped (symbol of the frame, probe)."""
        step = max(1, self.frame.shape[1] * self.frame.layers // _PROBES_PER_SYMBOL)
        return self.cropped(grid)[..., ::step].swapaxes(0, 1).reshape(self.frame.shape[0], -1)


_layout = lru_cache(maxsize=64)(Layout)


class Receiver:
    """Holds what is believed about one sample's data, channel and noise, and improves each in turn.

    `received`, (rx, symbol, subcarrier), has unit power. `start`, (rx, layer, symbol, subcarrier), is from the pilots.
    """

    def __init__(self, layout: Layout, received: ComplexArray, start: ComplexArray, decoder: Decoder | None) -> None:
        self._layout, self._decoder = layout, decoder
        self._received, self._start = layout.padded(received), layout.padded(start)
        self._model = ChannelModel(layout.patches, layout.times, self._start)
        self._fitted = self._start
        self._channel, self._cleaned = self._start, self._received
        """What detection uses: each element's channel without that element's own say, and the grid without leakage."""
        self._prior = Beliefs(layout.known, np.broadcast_to(layout.amplitudes**2, layout.known.shape))
        self._bit_priors: FloatArray | None = None
        self._passed = False
        self._whitening: tuple[Whitener, ComplexArray] | None = None

        residuals = self._received - (self._start * layout.known).sum(axis=1)
        of_pilots = power(residuals).mean(axis=0)[layout.has_pilot].mean()
        of_data = (power(self._start).sum(axis=1).mean(axis=0) * layout.amplitudes**2)[layout.has_pilot].mean()
        self._least_noise = max(float(of_pilots - of_data), 0.03 * float(of_pilots), _LEAST_NOISE)
        self._noise = np.full((*layout.has_data.shape[:2], 1), self._least_noise, np.float32)
        self._errors = self._model.error_variances(power(layout.known) / (self._least_noise + of_data))
        if layout.has_interferer:
            scale = self._least_noise**-0.5
            self._measure_interferer(residuals * scale, data=self._start * (layout.amplitudes * scale))

    def run(self) -> tuple[ComplexArray, FloatArray]:
        """Return the channel, shaped like `start`, and the LLRs, (layer, subcarrier, symbol, bit)."""
        label, movement = self._start, np.inf
        last_turn, least_misfit = _MOST_ROUNDS, np.inf
        for turn in range(_MOST_ROUNDS + 1):
            separation, looks = self._detect()
            if self._decode(looks):
                last_turn, least_misfit, movement = min(turn + _ROUNDS_WITH_KNOWN_DATA, last_turn), np.inf, np.inf
            beliefs = self._believe(separation, looks, damping=0 if self._passed or not turn else _DAMPING)
            residuals = separation.residuals(self._cleaned, self._channel, beliefs)
            misfit, chance = self._measure_noise(residuals)
            if not turn or misfit < least_misfit:
                least_misfit, best_round = misfit, (label, looks)
            if not misfit < least_misfit + _ASTRAY + chance:
                label, looks = best_round
                break
            if turn == last_turn or (turn > 1 and movement < _SETTLED):
                break
            label, movement = self._estimate(residuals, beliefs)
        return self._layout.cropped(label), self._llrs(looks)

    @property
    def _error(self) -> FloatArray:
        """What the channel's errors add to the noise of each symbol."""
        return self._errors.sum(axis=1).mean(axis=0)

    def _detect(self) -> tuple[Separation, Beliefs]:
        """Separate the layers. Until the data is known, a symbol's scatter can overrule its expected variance."""
        layout = self._layout
        expected = self._noise + self._error
        if self._passed:
            self._variance = expected
            return self._separate()
        self._variance = np.full_like(expected, self._least_noise)
        separation, looks = self._separate()
        most = np.maximum(power(self._received).mean(axis=(0, 3)).reshape(-1, 1) / self._least_noise, 1)
        factors = np.hstack([expected.reshape(-1, 1) / self._least_noise, most**_CANDIDATES]).astype(np.float32)
        values, variances, gains = map(layout.probes, (*looks, separation.noise_gains() * layout.per_amplitude**2))
        best = likeliest(values, variances, gains, factors - 1, layout.frame.payload, _EVIDENCE)
        self._variance *= factors[np.arange(len(best)), best].reshape(expected.shape)
        return self._separate()

    def _separate(self) -> tuple[Separation, Beliefs]:
        """Also return what the grid says about each data symbol, on the constellation's scale."""
        layout = self._layout
        scale = 1 / np.sqrt(self._variance)
        received, channel = self._cleaned * scale, self._channel * scale
        if self._whitening:
            whitener, mixing = self._whitening
            received, channel = (layout.padded(whitener.mixed(mixing, layout.cropped(x))) for x in (received, channel))
        separation = Separation(received, channel, self._prior)
        mean, variance = separation.extrinsic
        scale = layout.per_amplitude
        return separation, Beliefs((mean - layout.known) * scale, variance * scale**2 + ~layout.has_data)

    def _llrs(self, looks: Beliefs) -> FloatArray:
        values, variances = (self._layout.cropped(each).mT for each in looks)
        return demap(values, variances, self._layout.frame.payload)

    def _decode(self, looks: Beliefs) -> bool:
        """Return whether the data has just become known."""
        if self._decoder is None or self._passed:
            return False
        extrinsic, passed = self._decoder(self._llrs(looks)[None], _DECODER_ITERATIONS)
        self._bit_priors, self._passed = self._layout.padded(extrinsic[0].transpose(3, 0, 2, 1)), bool(passed[0])
        return self._passed

    def _believe(self, separation: Separation, looks: Beliefs, damping: float) -> Beliefs:
        """Return the posterior of the sent grid, and keep its extrinsic part for the other layers' next detection."""
        layout = self._layout
        mean, variance = soft_symbols(*looks, self._bit_priors, layout.frame.payload)
        beliefs = Beliefs(layout.known + layout.amplitudes * mean, layout.amplitudes**2 * variance)
        if layout.frame.layers > 1:
            prior = beliefs.without(separation.extrinsic, widest=layout.amplitudes**2)
            self._prior = Beliefs(*(new + damping * (old - new) for old, new in zip(self._prior, prior, strict=True)))
        return beliefs

    def _estimate(self, residuals: Residuals, beliefs: Beliefs) -> tuple[ComplexArray, float]:
        """Refit the channel, and cancel its leakage. Return it as it is labelled, and how far it moved."""
        layout, model = self._layout, self._model
        freedom = 1 - residuals.absorbed / self._variance
        if layout.has_interferer:
            left = (self._cleaned - (self._channel * beliefs.mean).sum(axis=1))[:, None]
            parts = np.concatenate([left, self._channel * np.sqrt(beliefs.variance)], axis=1)
            self._measure_interferer(parts / np.sqrt(self._variance))
        freedom = freedom.clip(_LEAST_FREEDOM, 1)
        evidence = self._evidence(residuals, beliefs, freedom)

        weights = power(evidence.regressors)
        self._errors = model.error_variances(weights + evidence.stiffness)
        fitted = model.fit(evidence, self._channel)
        gradient = evidence.pull - evidence.curvature(fitted)
        leverage = (weights * self._errors).sum(axis=1, keepdims=True).clip(max=0.7)
        share = self._share(fitted - self._start, weights, gradient, leverage)
        left_out = fitted - gradient * (self._errors / (1 - leverage))
        self._channel = self._start + share * (left_out - self._start)
        # A doubtful symbol's mean holds the leakage of its neighbours, and cancelling with it would feed that back.
        self._cleaned = self._received - layout.leakage(model, beliefs.mean * freedom)
        model.learn(gradient)

        movement = np.mean(power(fitted - self._fitted) * layout.is_sent) / np.mean(self._errors * layout.is_sent)
        self._fitted = fitted
        return self._start + share * (layout.leakage.label(model) - self._start), float(movement)

    def _evidence(self, residuals: Residuals, beliefs: Beliefs, freedom: FloatArray) -> Evidence:
        """Return the log-likelihood around the present channel: its gradient, and its expected curvature."""
        is_sure = beliefs.variance < 0.01
        precisions = 1 / np.maximum(self._variance - self._error * is_sure, self._least_noise)
        if not self._passed:
            precisions /= 1 + self._doubt(beliefs) * (beliefs.variance > 1e-5)
        stiffness = _STIFFNESS * (1 - freedom) * (power(beliefs.mean) + beliefs.variance) * precisions
        around = Evidence(beliefs.mean * np.sqrt(freedom * precisions), stiffness, residuals.correlations * precisions)
        return around._replace(pull=around.pull + around.curvature(self._channel))

    def _doubt(self, beliefs: Beliefs) -> FloatArray:
        """Return how far each symbol's data is from being trusted. So the estimate grows outward from the pilots."""
        layout, channel_power = self._layout, self._model.start_power
        explained = (self._least_noise + self._error) * (1 + 8 / layout.frame.shape[1] ** 0.5)
        scatter = (self._variance - explained).clip(0) / layout.frame.layers
        doubt = (
            (self._errors.mean(axis=0) / _TRUSTED_ERROR) ** 2 + (scatter / _TRUSTED_SCATTER) ** 2
        ) / channel_power**2
        if layout.has_interferer:
            doubt += (beliefs.variance.mean(axis=(0, 3), keepdims=True) / _TRUSTED_VARIANCE) ** 4
        return doubt

    def _share(self, way: ComplexArray, weights: FloatArray, gradient: ComplexArray, leverage: FloatArray) -> float:
        """Return the share of the way from the start that has the least error, by Stein's estimate on the data.

        The start has better priors, so it is kept where the data tells little.
        """
        way = way * self._layout.has_data
        length = np.vdot(way, weights * way).real
        support = length + np.vdot(way, gradient).real - (leverage * self._layout.has_data).sum()
        return float(np.clip(support / (length + 2), 0, 1))

    def _measure_noise(self, residuals: Residuals) -> tuple[float, float]:
        """Pool the symbols' noise. Once the data is known, a symbol may have more where that shows beyond chance.

        Return the mean log of the unexplained power, and by how much chance can move that.
        """
        is_sent, variance, error = self._layout.is_sent, self._variance, self._error
        powers, freedom = residuals.powers, 1 - residuals.absorbed.mean(axis=0) / variance
        trust = freedom.clip(0.02, 1) * is_sent
        surplus = ((powers - freedom * variance) * is_sent).sum(axis=-1, keepdims=True)
        measured = np.maximum(variance + surplus / trust.sum(axis=-1, keepdims=True).clip(1e-9), 0.2 * variance)
        counts = len(self._received) * (trust**2).sum(axis=-1, keepdims=True).clip(1e-9)
        weights = counts / np.maximum(measured, variance) ** 2
        noise, total = (float(np.average(each, weights=weights)) for each in (measured - error, measured))
        self._least_noise = max(noise, 0.3 * total, _LEAST_NOISE)
        chance = 2 * (self._least_noise + error) / np.sqrt(counts)
        self._noise = np.maximum((measured - error - chance) * self._passed, self._least_noise)
        sizes = is_sent.sum(axis=-1, keepdims=True)
        return float(np.average(np.log(measured), weights=sizes)), float(2 / np.sqrt(counts.sum()))

    def _measure_interferer(self, residuals: ComplexArray, data: ComplexArray | None = None) -> None:
        """Keep the matrices that whiten the residuals. At first only the pilots' count, less any `data` over them."""
        layout = self._layout
        measured, neighbour_weight = (layout.is_sent, 0.1) if data is None else (layout.has_pilot, 0.2)
        whitener = Whitener(layout.frame, layout.cropped(measured), neighbour_weight)
        covariances = whitener.covariances(layout.cropped(residuals))
        # A low eigenvalue gives the noise, but comes out too small from the few pilots.
        noise = max(float(np.median(np.linalg.eigvalsh(covariances)[..., (len(residuals) - 1) // 4])), _LEAST_NOISE)
        if data is not None:
            covariances -= whitener.covariances(layout.cropped(data))
            noise *= 1 if layout.has_data[measured].any() else 2
        self._whitening = whitener, whitener.mixing(covariances, noise) / noise**0.5
