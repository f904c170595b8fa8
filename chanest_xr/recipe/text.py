"""Recipes as people write them: YAML or JSON files, and overrides such as `antennas.rx=2`."""

import json
import os
import re
from collections.abc import Iterable
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

import yaml

from chanest_xr.bundled import pipelines
from chanest_xr.errors import RecipeError
from chanest_xr.recipe.readers import show

MAX_FILE_BYTES = 200_000
_MERGE_KEY = "<<"


def read_settings(source: str | Path) -> dict[str, Any]:
    """Return the settings of a pipeline or a recipe file. A file without a `name` is named after itself."""
    path = pipelines().get(source, Path(source)) if isinstance(source, str) else source
    try:
        with path.expanduser().open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        names = ", ".join(pipelines())
        raise RecipeError(f"{source} is neither a recipe file ({error.strerror}) nor a pipeline: {names}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise RecipeError(f"{source} is larger than a recipe may be: {MAX_FILE_BYTES:,} bytes.")
    settings = parse(text, str(source))
    if not isinstance(settings, dict):
        raise RecipeError(f"{source} is {show(settings)}, but a recipe is a mapping of keys, such as `samples: 100`.")
    _anchor_paths(settings, path.expanduser().parent)
    return settings | {"name": path.stem} if settings.get("name") is None else settings


def _anchor_paths(settings: dict[str, Any], folder: Path) -> None:
    """Make a relative `scenario.paths` start at the recipe file's folder."""
    holder, key = settings.get("scenario"), "paths"
    if isinstance(holder, dict) and isinstance(holder.get(key), dict):
        holder, key = holder[key], "file"
    if isinstance(holder, dict) and isinstance(holder.get(key), str) and holder[key]:
        holder[key] = str(folder.absolute() / os.path.expanduser(holder[key]))  # noqa: PTH111 - Path's can raise.


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Return the overrides that texts such as `antennas.rx=2` state. Values are YAML."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise RecipeError(f"The setting {show(assignment)} must be KEY=VALUE, such as antennas.rx=2.")
        if key in overrides:
            raise RecipeError(f"{key} is set twice, to {show(overrides[key])} and to {show(value)}. Keep one.")
        overrides[key] = parse(value, f"The value of {key}") if value else ""
    return overrides


def _is_plain(node: yaml.Node, pattern: str) -> bool:
    """Say whether a node is unquoted text that matches."""
    return isinstance(node, yaml.ScalarNode) and node.style is None and bool(re.fullmatch(pattern, node.value))


def _only_a_comma_between(left: yaml.Node, right: yaml.Node) -> bool:
    return right.start_mark.index == left.end_mark.index + 1


def _could_be_one_number(left: yaml.Node, right: yaml.Node) -> bool:
    return _only_a_comma_between(left, right) and _is_plain(left, r"[-+−]?\d+") and _is_plain(right, r"\d+(\.\d+)?")


def _split_number(left: yaml.Node, right: yaml.Node) -> yaml.MarkedYAMLError:
    meant = f"{left.value}{'' if re.match(r'[0-9]{3}', right.value) else '.'}{right.value}"
    return yaml.MarkedYAMLError(
        problem=f"{left.value},{right.value} looks like one number, but a comma separates values. "
        f"Write {meant} if it is one, or else put a space after the comma",
        problem_mark=left.start_mark,
    )


def _refuse_split_numbers(items: list[yaml.Node]) -> None:
    """Refuse `[5, 5,000]` and `[0,5, 1,5]`. In a list without spaces, only a leading zero gives such a comma away."""
    neighbours = [pair for pair in pairwise(items) if pair[0].end_mark.line == pair[1].start_mark.line]
    spaced = not all(starmap(_only_a_comma_between, neighbours))
    for left, right in neighbours:
        if _could_be_one_number(left, right) and (spaced or _is_plain(right, r"0\d\d(\.\d+)?")):
            raise _split_number(left, right)


def _refuse_repeated_keys(pairs: list[tuple[yaml.Node, yaml.Node]]) -> None:
    lines: dict[str, int] = {}
    for key, value in pairs:
        if key.value in lines:
            again = f" to {show(value.value)}" if isinstance(value, yaml.ScalarNode) else ""
            problem = f"the key {show(key.value)}, already set on line {lines[key.value]}, is set again{again}"
            raise yaml.MarkedYAMLError(problem=f"{problem}. Keep one", problem_mark=key.start_mark)
        lines[key.value] = key.start_mark.line + 1


class _Loader(yaml.BaseLoader):
    """Leaves scalars as text for their fields to read: YAML 1.1 takes `010` for 8, `no` for false, `1e4` for text."""

    def construct_scalar(self, node: Any) -> Any:
        if _is_plain(node, "null|Null|NULL|~"):
            return None
        # JSON escapes some characters as two halves, which YAML leaves apart.
        return str(super().construct_scalar(node)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def construct_sequence(self, node: yaml.SequenceNode, deep: bool = False) -> list[Any]:
        _refuse_split_numbers(node.value)
        return super().construct_sequence(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        for (_, value), (next_key, _) in pairwise(node.value):
            if _could_be_one_number(value, next_key):
                raise _split_number(value, next_key)
        _refuse_repeated_keys(node.value)
        merged = mapping.pop(_MERGE_KEY, [])
        for inherited in merged if isinstance(merged, list) else [merged]:
            if not isinstance(inherited, dict):
                problem = f"{_MERGE_KEY} merges mappings, such as {_MERGE_KEY}: *name, but is {show(inherited)}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
            mapping = inherited | mapping
        return mapping


def _without_json_tabs(text: bytes | str) -> bytes | str:
    """Return JSON with spaces for its tabs, which YAML refuses. Other text is left as it is."""
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text.replace("\t", " ") if isinstance(text, str) else text.replace(b"\t", b" ")


def _invisible_cause(text: bytes | str) -> str:
    raw = text.encode() if isinstance(text, str) else text
    found = [name for name, mark in [("tabs", "\t"), ("no-break spaces", "\xa0")] if mark.encode() in raw]
    return f" It holds {' and '.join(found)}, where YAML needs plain spaces." if found else ""


def parse(text: bytes | str, source: str) -> Any:
    """Return what the text states, with None for `null`. Errors start with `source`."""
    try:
        return yaml.load(_without_json_tabs(text), _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{source}, line {mark.line + 1}" if mark else source
        raise RecipeError(f"{where}: {error.problem}.{_invisible_cause(text)}") from None
    except yaml.YAMLError as error:
        raise RecipeError(f"{source} is not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from None
    except RecursionError:
        raise RecipeError(f"{source} is nested too deeply to be a recipe.") from None
