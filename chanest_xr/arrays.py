"""Array type names. They say what an array holds; docstrings give its axes."""

from typing import Any

from numpy.typing import NDArray

BoolArray = NDArray[Any]
ComplexArray = NDArray[Any]
FloatArray = NDArray[Any]
IntArray = NDArray[Any]
TextArray = NDArray[Any]
