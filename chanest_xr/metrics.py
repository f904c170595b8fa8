"""How close an estimate is to the true channel. Each function takes arrays whose first axis is the sample."""

from math import prod

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray

LEAST_NMSE_FROM_PRODUCTS = 0.01
"""Taking the error from inner products saves a pass over the arrays, but a smaller one has lost too many digits."""


def _energy(values: ComplexArray) -> FloatArray:
    return _inner(values, values).real


def _inner(a: ComplexArray, b: ComplexArray) -> ComplexArray:
    # Rows are summed in the inputs' precision and then added in double precision, which keeps long sums accurate.
    rows = np.vecdot(a, b)
    return rows.sum(axis=tuple(range(1, rows.ndim)), dtype=np.complex128)


def nmse(estimate: ComplexArray, truth: ComplexArray) -> FloatArray:
    """Return each sample's linear ‖estimate − truth‖² / ‖truth‖², over all links and the whole grid."""
    return _energy(estimate - truth) / _energy(truth)


def packed_inner(a: FloatArray, b: FloatArray) -> ComplexArray:
    """Return each sample's aᴴ·b. Both are (sample, channel, …), with real and imaginary channels alternating."""
    a, b = (values.reshape(len(values), values.shape[1] // 2, 2, prod(values.shape[2:])) for values in (a, b))
    # (sample, part of a, part of b)
    products = np.vecdot(a[:, :, :, None], b[:, :, None]).sum(axis=1, dtype=np.float64)
    return products[:, 0, 0] + products[:, 1, 1] + 1j * (products[:, 0, 1] - products[:, 1, 0])


def quality_from_products(
    estimate_energy: FloatArray, true_energy: FloatArray, inner: ComplexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the linear NMSE, good down to `LEAST_NMSE_FROM_PRODUCTS`, and the correlation."""
    errors = (estimate_energy + true_energy - 2 * inner.real) / true_energy
    # An estimate of zeros has no inner product either, and so gets the correlation 0.
    norms = np.sqrt(np.where(estimate_energy == 0, 1, estimate_energy) * true_energy)
    return errors, np.minimum(np.abs(inner) / norms, 1.0)


def nmse_and_correlation(estimate: FloatArray, truth: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each sample's linear NMSE and its correlation, |estimateᴴ·truth| / (‖estimate‖·‖truth‖).

    Both arrays are packed: (sample, channel, …), with real and imaginary channels alternating.
    """
    a, b = (values.reshape(*values.shape[:2], prod(values.shape[2:])) for values in (estimate, truth))
    errors, correlations = quality_from_products(_energy(a), _energy(b), packed_inner(a, b))
    close = errors < LEAST_NMSE_FROM_PRODUCTS
    errors[close] = nmse(a[close], b[close])
    return errors, correlations


def decibels(power_ratio: FloatArray | float) -> FloatArray:
    """Return 10·log10 of a power ratio; zero gives −inf."""
    with np.errstate(divide="ignore"):
        return 10 * np.log10(np.asarray(power_ratio))
