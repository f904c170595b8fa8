"""LMMSE equalisation of all layers, and the errors that are left after it."""

import numpy as np

from chanest_xr.arrays import ComplexArray, FloatArray
from chanest_xr.phy.modulation import BITS_PER_SYMBOL, decide

_LEAST_NOISE = 1e-12


def equalize(received: ComplexArray, channel: ComplexArray, noise: float) -> tuple[ComplexArray, FloatArray]:
    """Return the LMMSE estimate of unit-power symbols, and the factor by which it shrinks each: (element, tx).

    Parameters
    ----------
    received : (element, rx)
    channel : (element, rx, tx)
    noise
        The variance on each receive antenna.
    """
    noise, layers = max(noise, _LEAST_NOISE), channel.shape[-1]
    channel = channel.astype(np.complex128, order="C")
    adjoint = channel.conj().swapaxes(1, 2)
    gram = adjoint @ channel + noise * np.eye(layers)
    inverse = 1 / gram if layers == 1 else np.linalg.inv(gram)
    symbols = np.einsum("eut,et->eu", inverse, np.einsum("etr,er->et", adjoint, received))
    return symbols, 1 - noise * np.diagonal(inverse, axis1=1, axis2=2).real


def detection_errors(
    received: ComplexArray, channel: ComplexArray, noise: float, sent: ComplexArray, modulation: str
) -> tuple[float, float]:
    """Return the uncoded bit error rate, and the equalised symbols' mean squared error: the square of the EVM."""
    symbols, shrinkage = equalize(received, channel, noise)
    # Decisions are made on the constellation's own scale.
    wrong = decide(symbols / np.maximum(shrinkage, 1e-15), modulation) ^ decide(sent, modulation)
    return float(np.bitwise_count(wrong).mean()) / BITS_PER_SYMBOL[modulation], float(
        np.mean(np.abs(symbols - sent) ** 2)
    )
