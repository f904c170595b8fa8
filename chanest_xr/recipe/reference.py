"""The reference of a recipe's keys, made from the model."""

from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from chanest_xr.recipe.keys import flatten
from chanest_xr.recipe.readers import Reader, Section, spell


class Key(NamedTuple):
    name: str
    default: str
    """Empty if it is unset by default."""
    allowed: str
    meaning: str


def keys_of(model: type[Section], defaults: dict[str, Any], prefix: str = "") -> Iterator[Key]:
    """Yield every key of a model and its sections. `defaults` has the nested values that validators fill in."""
    for name, field in model.model_fields.items():
        reader = next((reader for reader in field.metadata if isinstance(reader, Reader)), None)
        if reader is None:
            section: Any = (*get_args(field.annotation), field.annotation)[0]
            yield from keys_of(section, defaults, f"{prefix}{name}.")
            continue
        default = flatten(defaults).get(prefix + name, None if field.is_required() else field.default)
        meaning = " ".join((field.description or "").split())
        yield Key(prefix + name, "" if default is None else spell(default), reader.allowed, meaning)
