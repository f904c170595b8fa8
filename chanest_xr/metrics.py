"""How close an estimate is to the true channel. Each function takes arrays whose first axis is the sample."""

from math import prod

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray


def _energy(values: ComplexArray) -> FloatArray:
    return _inner(values, values).real


def _inner(a: ComplexArray, b: ComplexArray) -> ComplexArray:
    # Rows are summed in the inputs' precision and then added in double precision, which keeps long sums accurate.
    rows = np.vecdot(a, b)
    return rows.sum(axis=tuple(range(1, rows.ndim)), dtype=np.complex128)


def nmse(estimate: ComplexArray, truth: ComplexArray) -> FloatArray:
    """Return each sample's linear ‖estimate − truth‖² / ‖truth‖², over all links and the whole grid."""
    return _energy(estimate - truth) / _energy(truth)


def mse(estimate: ComplexArray, truth: ComplexArray) -> FloatArray:
    """Return each sample's mean squared error per real element: a complex value counts as two."""
    return _energy(estimate - truth) / (2 * prod(truth.shape[1:]))


def nmse_and_correlation(estimate: FloatArray, truth: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each sample's linear NMSE and its correlation, |estimateᴴ·truth| / (‖estimate‖·‖truth‖).

    Both arrays are packed: (sample, channel, …), with real and imaginary channels alternating.
    """
    a, b = (
        values.reshape(len(values), values.shape[1] // 2, 2, prod(values.shape[2:])) for values in (estimate, truth)
    )
    estimated, energy, real = _energy(a), _energy(b), _inner(a, b).real
    imaginary = (_inner(a[:, :, 0], b[:, :, 1]) - _inner(a[:, :, 1], b[:, :, 0])).real
    error = estimated + energy - 2 * real
    # That saves a pass over the arrays, but where the error is small it has lost too many digits.
    close = error < 0.03 * energy
    error[close] = _energy(a[close] - b[close])
    return error / energy, np.minimum(np.hypot(real, imaginary) / np.sqrt(estimated * energy), 1.0)


def rms_scale(values: ComplexArray) -> FloatArray:
    """Return each sample's RMS, shaped to divide the values by. A sample of zeros gets one."""
    rms = np.sqrt(np.mean(np.abs(values) ** 2, axis=tuple(range(1, values.ndim)), keepdims=True))
    return np.where(rms > 0, rms, 1)


def decibels(power_ratio: FloatArray | float) -> FloatArray:
    """Return 10·log10 of a power ratio; zero gives −inf."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.asarray(power_ratio))
