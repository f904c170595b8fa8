"""How a recipe states a condition: a number fixes it, `{min, max}` spans a range, and a list is a balanced choice."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from chanest_xr.arrays import FloatArray
from chanest_xr.recipe.readers import Reader, Refusal, is_list, list_of, number, one_of, refuse, show


class Span(BaseModel):
    """A range that is sampled uniformly, or uniformly in its logarithm."""

    model_config = ConfigDict(frozen=True)

    min: float
    max: float
    scale: str | None = None
    """`log`, or None for a linear scale."""

    def at(self, quantiles: FloatArray) -> FloatArray:
        """Return the values below which these shares of the samples lie."""
        if self.scale == "log":
            return np.clip(self.min * (self.max / self.min) ** quantiles, self.min, self.max)
        return np.minimum(self.min + (self.max - self.min) * quantiles, self.max)


Distribution = float | Span | tuple[float, ...]


def _read_span(given: dict[str, Any], read_number: Callable[[Any], float]) -> Span:
    def read(key: str, reader: Callable[[Any], Any]) -> Any:
        try:
            return reader(given[key])
        except Refusal as refusal:
            raise Refusal(str(refusal), key) from None

    if set(given) - {"scale"} != {"min", "max"}:
        raise refuse(given, "a number, a list, or a range written {min: A, max: B}, which may add scale: log")
    low = read("min", read_number)
    high = read("max", read_number)
    if low > high:
        raise refuse(low, f"at most max, which is {show(high)}", "min")
    if given.get("scale") is None or read("scale", one_of("linear", "log")) == "linear":
        return Span(min=low, max=high)
    if low < 1e-9:
        raise refuse(low, "above 0 on a log scale", "min")
    return Span(min=low, max=high, scale="log")


def condition(low: float, high: float, unit: str) -> Reader:
    """Return a reader of a condition whose values lie from `low` to `high`."""
    read_number = number(low, high, unit, chosen=True)

    def read(value: Any) -> Distribution:
        if isinstance(value, Span):
            value = value.model_dump()
        if is_list(value):
            return list_of(read_number)(value)
        return _read_span(value, read_number) if isinstance(value, dict) else read_number(value)

    return Reader(f"a condition from {low:g} to {high:g} (in {unit})", read)


def bounds(values: Distribution) -> tuple[float, float]:
    """Return the least and the greatest value that a condition can take."""
    if isinstance(values, Span):
        return values.min, values.max
    return (min(values), max(values)) if isinstance(values, tuple) else (values, values)


def converted(values: Distribution, convert: Callable[[float], float]) -> Distribution:
    """Return a condition in another unit. `convert` multiplies by a positive number."""
    if isinstance(values, Span):
        return Span(min=convert(values.min), max=convert(values.max), scale=values.scale)
    return tuple(map(convert, values)) if isinstance(values, tuple) else convert(values)


def hardest_fifth(values: Distribution, *, lowest: bool) -> Distribution:
    """Return the part of a condition that lies in the lowest, or else the highest, fifth of its range."""
    if isinstance(values, Span) and values.scale == "log":
        low, high = values.at(np.array([0, 0.2] if lowest else [0.8, 1]))
        return Span(min=low, max=high, scale="log")
    low, high = bounds(values)
    fifth = (high - low) / 5
    low, high = (low, low + fifth) if lowest else (high - fifth, high)
    if isinstance(values, tuple):
        return tuple(value for value in values if low <= value <= high)
    return Span(min=low, max=high)
