"""Separates the layers by expectation propagation, and finds what their data says about the channel and the noise."""

from typing import NamedTuple

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.estimators.turbo.channel import power

_LEAST_VARIANCE = 1e-7


class Beliefs(NamedTuple):
    """The mean and the variance of each sent symbol, pilots included, shaped (layer, slot, symbol, subcarrier)."""

    mean: ComplexArray
    variance: FloatArray

    def without(self, other: "Beliefs", widest: FloatArray) -> "Beliefs":
        """Return the Gaussian whose product with `other` has this mean, and as nearly as it can this variance."""
        precision = 1 / np.maximum(self.variance, _LEAST_VARIANCE) - 1 / other.variance
        variance = 1 / np.maximum(precision, 1 / np.maximum(widest, _LEAST_VARIANCE))
        return Beliefs(self.mean + (self.mean - other.mean) * (variance / other.variance), variance)


class Residuals(NamedTuple):
    correlations: ComplexArray
    """(rx, layer, ...): E[x*·(y − H·x)], which is the log-likelihood's gradient in H, times the noise."""
    powers: FloatArray
    """(...): |y − H·E[x]|², at one antenna."""
    absorbed: FloatArray
    """(layer, ...): the noise that the doubt about the data hides, at one antenna."""


class Separation:
    """The LMMSE estimate of all layers from Gaussian priors, in white noise of unit variance."""

    def __init__(self, received: ComplexArray, channel: ComplexArray, prior: Beliefs) -> None:
        self._deviations = deviations = np.sqrt(np.maximum(prior.variance, _LEAST_VARIANCE))
        scaled = (channel * deviations).astype(complex)
        conjugate = scaled.conj()
        matched = (conjugate * (received - (channel * prior.mean).sum(axis=1))[:, None]).sum(axis=0)
        self._inverse = _inverse_plus_identity(np.einsum("rl...,rm...->lm...", conjugate, scaled))
        errors = np.einsum("ll...->l...", self._inverse).real
        steps = (deviations * (self._inverse * matched).sum(axis=1)).astype(np.complex64)
        growth = (1 / np.maximum(1 - errors, 1e-15)).astype(np.float32)
        self._growth = growth
        self.posterior = Beliefs(prior.mean + steps, deviations**2 * errors.astype(np.float32))
        self.extrinsic = Beliefs(prior.mean + steps * growth, np.maximum(self.posterior.variance * growth, 1e-12))
        """What the received grid and the other layers' priors say about each layer."""

    def noise_gains(self) -> FloatArray:
        """Return the part of the extrinsic variance that comes from the noise, and not from other layers."""
        filter_norms = np.einsum("ll...->l...", self._inverse).real - power(self._inverse).sum(axis=1)
        return filter_norms.clip(0).astype(np.float32) * (self._deviations * self._growth) ** 2

    def residuals(self, received: ComplexArray, channel: ComplexArray, beliefs: Beliefs) -> Residuals:
        """Return what is expected if each layer in turn has these beliefs, and the others follow it as Gaussians."""
        gaussian = self.posterior
        covariance = (self._deviations[:, None] * self._deviations * self._inverse).astype(np.complex64)
        # How the received vector moves with each layer's symbol.
        directions = np.einsum("rl...,lm...->rm...", channel, covariance * (1 / gaussian.variance))
        left = received - (channel * gaussian.mean).sum(axis=1)
        left = left[:, None] - directions * (beliefs.mean - gaussian.mean)
        absorbed = ((channel.conj() * directions).real.mean(axis=0) * gaussian.variance).sum(axis=0)
        absorbed = absorbed + power(directions).mean(axis=0) * (beliefs.variance - gaussian.variance)
        correlations = beliefs.mean.conj() * left - directions * beliefs.variance
        return Residuals(correlations, power(left).mean(axis=(0, 1)), absorbed)


def _inverse_plus_identity(gram: ComplexArray) -> ComplexArray:
    """Turn positive matrices, (layer, layer, ...), into (I + gram)⁻¹ by Gauss–Jordan steps on all elements at once."""
    layers = np.arange(len(gram))
    gram[layers, layers] += 1
    for pivot in layers:
        reciprocal = 1 / np.maximum(gram[pivot, pivot].real, 1)
        gram[pivot, pivot] = 1
        gram[pivot] *= reciprocal
        for other in np.delete(layers, pivot):
            factor = gram[other, pivot].copy()
            gram[other, pivot] = 0
            gram[other] -= factor * gram[pivot]
    return gram
