"""Settings by their dotted keys, such as `antennas.rx`, and the reference of those keys, made from the model."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

from chanest_xr.recipe.readers import Reader, Section, spell


def _is_section(value: Any) -> bool:
    # A range is one value, and so is a paths file.
    return isinstance(value, Mapping) and not {"min", "max", "sha256"} & value.keys()


def flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            {f"{key}.{inner}": item for inner, item in flatten(value).items()} if _is_section(value) else {key: value}
        )
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `flatten`."""
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        node = settings
        for section in sections:
            node = node.setdefault(section, {})
        node[last] = value
    return settings


def is_within(key: str, *sections: str) -> bool:
    """Say whether a dotted key is one of these, or lies in one."""
    return any(key == section or key.startswith(f"{section}.") for section in sections)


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
