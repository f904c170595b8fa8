"""Readers for the values of a recipe. Each takes text or a Python value, and can say what it allows."""

import json
import re
import reprlib
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

MAX_CHOICES = 1000
_THOUSANDS_POINT = r"[-+]?[1-9]\d{0,2}\.\d\d0"
"""Programs print no zero at the end, so a person may have typed this for thousands."""
_SEPARATED_DIGITS = r"[-+]?\d+([,.' \xa0\u202f] ?-?\d+)+"


class Refusal(ValueError):
    """A value that is not allowed. `key` continues the dotted key of the field or section that refused it."""

    def __init__(self, complaint: str, key: str = "") -> None:
        super().__init__(complaint)
        self.key = key


def show(value: Any) -> str:
    """Return a value as a message quotes it, cut short if it is long."""
    if value is None or (isinstance(value, str) and not value):
        return "empty"
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, str) and value.isprintable() and len(value) < 60:
        return value
    return reprlib.repr(value)


def spell(value: Any) -> str:
    """Return a setting as it would be typed after `--set KEY=`. A long list is cut short."""
    if isinstance(value, dict) and "file" in value:
        return PureWindowsPath(value["file"]).name
    if isinstance(value, dict):
        return value.get("name") or "{" + ", ".join(f"{key}: {spell(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        items = list(map(spell, value))
        if len(items) > 8:
            items = [*items[:3], f"… {len(items) - 4} more …", items[-1]]
        return items[0] if len(items) == 1 else f"[{', '.join(items)}]"
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")


def refuse(value: Any, allowed: str, key: str = "") -> Refusal:
    return Refusal(f"is {show(value)}, but must be {allowed}.", key)


class Section(BaseModel):
    """A part of a recipe: immutable, and strict about its keys."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = ", ".join(cls.model_fields)
        if isinstance(given, cls):
            return given
        if not isinstance(given, dict):
            raise refuse(given, f"a mapping with the keys {keys}")
        for key, value in given.items():
            if key not in cls.model_fields:
                raise Refusal(f"(set to {show(value)}) is not a known key. The keys here are {keys}.", show(key))
        return {key: value for key, value in given.items() if value is not None}


@dataclass(frozen=True)
class Reader:
    """It annotates a field. Refusals and the reference both quote `allowed`."""

    allowed: str
    convert: Callable[[Any], Any]
    """Returns None for a value that is not allowed."""

    def __call__(self, value: Any) -> Any:
        converted = self.convert(value)
        if converted is None:
            raise refuse(value, self.allowed + _hint_at_separators(value))
        return converted

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self).__get_pydantic_core_schema__(source, handler)


def _hint_at_separators(value: Any) -> str:
    if isinstance(value, str) and re.fullmatch(_SEPARATED_DIGITS, value) and _decimal(value) is None:
        return ". Write no separator between thousands, a point before decimals, and brackets around a list"
    return ""


def _decimal(value: Any) -> Decimal | None:
    try:
        # Text pasted from a paper has a typographic minus.
        parsed = Decimal(str(value).replace("−", "-")) if isinstance(value, str | int | float | np.number) else None
    except InvalidOperation:
        return None
    return parsed if parsed is not None and parsed.is_finite() else None


def _refuse_thousands_point(value: Any, low: float, high: float) -> None:
    """Refuse text such as `10.000`, if ten thousand would be allowed too."""
    is_suspect = isinstance(value, str) and re.fullmatch(_THOUSANDS_POINT, value)
    if is_suspect and low <= (thousands := int(value.replace(".", ""))) <= high:
        raise Refusal(f"is {value}, whose point may separate thousands. Write {thousands}, or else {float(value):g}.")


def number(low: float, high: float, unit: str = "", *, chosen: bool = False) -> Reader:
    """`chosen` marks a number that people choose, and so seldom write with three decimals."""

    def convert(value: Any) -> float | None:
        if chosen:
            _refuse_thousands_point(value, low, high)
        parsed = _decimal(value)
        # Adding zero makes −0 equal 0 in the fingerprint.
        return float(parsed) + 0.0 if parsed is not None and low <= float(parsed) <= high else None

    return Reader(f"a number from {low:g} to {high:g}" + (f" (in {unit})" if unit else ""), convert)


def integer(low: int, high: int) -> Reader:
    def convert(value: Any) -> int | None:
        _refuse_thousands_point(value, low, high)
        parsed = _decimal(value)
        return int(parsed) if parsed is not None and low <= parsed <= high and parsed == int(parsed) else None

    return Reader(f"a whole number from {low} to {high}", convert)


def _letters(value: Any) -> str | None:
    return "".join(filter(str.isalnum, value.casefold())) if isinstance(value, str) else None


def one_of(*options: str | int) -> Reader:
    """Words match whatever their case and punctuation, so that `tdl_a` is TDL-A."""
    by_spelling = {_letters(option) or option: option for option in options}

    def convert(value: Any) -> Any:
        parsed = _decimal(value)
        return by_spelling.get(_letters(value) if parsed is None else parsed)  # type: ignore[arg-type]

    return Reader("one of " + ", ".join(map(str, options)), convert)


def is_list(value: Any) -> bool:
    return (
        value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, Sequence) and not isinstance(value, str)
    )


def list_of(read_item: Reader, most: int = MAX_CHOICES, *, distinct: bool = False, ascending: bool = False) -> Reader:
    """A lone value is a list of one. `ascending` sorts the entries."""

    def convert(value: Any) -> tuple[Any, ...] | None:
        given = value if is_list(value) else [value]
        if not 1 <= len(given) <= most:
            return None
        items = tuple(map(read_item, given))
        if distinct and len(set(items)) < len(items):
            raise refuse(list(items), "a list in which no entry is repeated")
        return tuple(sorted(items)) if ascending else items

    return Reader(f"a list of 1 to {most} entries, each {read_item.allowed}", convert)


def _one_line(value: Any) -> str | None:
    is_plain = isinstance(value, str) and "Cc" not in map(unicodedata.category, value)
    return value.strip() if is_plain and 1 <= len(value.strip()) <= 100 else None


_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
boolean = Reader("true or false", lambda value: _FLAGS.get(str(value).casefold()))
one_line = Reader("one line of text, of 1 to 100 characters", _one_line)
