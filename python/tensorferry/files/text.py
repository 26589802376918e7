"""Reading text, JSON and YAML. A byte order mark, CRLF or a missing final newline makes no difference."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from typing import Any

from tensorferry import _core
from tensorferry.errors import InputError
from tensorferry.files.source import PathLike, Source


def _source(file: PathLike | Source) -> Source:
    return file if isinstance(file, Source) else Source.open(file)


def read_text(file: PathLike | Source) -> str:
    """UTF-8, or UTF-16 with a byte order mark as Windows saves it. Lines come back ending in LF."""
    source = _source(file)
    data = source.span.read()
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{source.location}, line {line}: this is not UTF-8 text; save the file as UTF-8"
        ) from None
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def parse_json(text: str | bytes, place: str, first_line: int = 1, **options: Any) -> Any:
    import json

    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{place}, line {line}: invalid JSON ({error.msg}, column {error.colno})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: invalid JSON ({error})") from None


def json_text(value: Any, **options: Any) -> str:
    """As `json.dumps`. Most conversions need no JSON, so the module is imported on first use."""
    import json

    return json.dumps(value, **options)


def read_json(file: PathLike | Source) -> Any:
    source = _source(file)
    return parse_json(read_text(source), source.location)


def content_lines(file: PathLike | Source) -> Iterator[tuple[int, str]]:
    """Each line with its number. Blank lines and comments are skipped."""
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip() and not line.lstrip().startswith(("#", "//")):
            yield number, line


class YamlMapping(dict[Any, Any]):
    """A mapping that remembers its line, for messages, and how its plain values were spelled."""

    line = 1
    spellings: dict[str, str]


def read_yaml(file: PathLike | Source, *, trusted: bool = False) -> Any:
    """Plain data only. Mappings are `YamlMapping`s, and a key that is given twice is an error.

    A `trusted` file goes to the C parser, which is ten times as fast but crashes on deep enough nesting.
    """
    import yaml

    base: Any = yaml.CSafeLoader if trusted and yaml.__with_libyaml__ else yaml.SafeLoader

    class Loader(base):  # type: ignore[misc]
        pass

    def construct_mapping(loader: Loader, node: yaml.MappingNode) -> YamlMapping:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        mapping = YamlMapping(loader.construct_mapping(node, deep=True))
        mapping.line = node.start_mark.line + 1
        mapping.spellings = {key.value: item.value for key, item in node.value if isinstance(item.value, str)}
        return mapping

    def expanded_size(node: Any, sizes: dict[int, int]) -> int:
        if id(node) not in sizes and not isinstance(node, yaml.ScalarNode):
            parts = (
                [part for pair in node.value for part in pair]
                if isinstance(node, yaml.MappingNode)
                else node.value
            )
            sizes[id(node)] = 1 + sum(expanded_size(part, sizes) for part in parts)
        return sizes.get(id(node), 1)

    Loader.add_constructor("tag:yaml.org,2002:map", construct_mapping)
    source = _source(file)
    text = read_text(source)
    try:
        loader = Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _core.Limit("objects").check(
            min(expanded_size(root, {}), 1 << 62), f"{source.location}: with its aliases, it"
        )
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; the file has no-break spaces, which YAML does not count as spaces" if "\xa0" in text else ""
        raise InputError(f"{source.location}, line {line}: invalid YAML ({error.problem}){hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source.location}: invalid YAML ({error})") from None
