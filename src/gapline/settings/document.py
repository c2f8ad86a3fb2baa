"""One source of configuration, with every value still the text that was typed, and the line of each key."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from gapline.base.errors import GaplineError
from gapline.settings.values import Quoted

Key = tuple[str | int, ...]

_DEEPEST = 12  # twice what the schema needs, which stops an anchor that holds itself
_HINTS = {"'\\t'": "Use spaces, not tabs.", "'`'": "Remove the backticks that were pasted with it."}


@dataclass
class Document:
    origin: str
    content: Any = None
    lines: dict[Key, int] = field(default_factory=dict)

    def place(self, key: Key) -> str:
        known = next((key[:length] for length in range(len(key), 0, -1) if key[:length] in self.lines), ())
        line = f", line {self.lines[known]}" if known else ""
        name = ".".join(part for part in key if isinstance(part, str))
        return f"{self.origin}{line}{name and ', '}{name}"

    def error(self, key: Key, problem: str) -> GaplineError:
        return GaplineError(f"{self.place(key)}: {problem}")


def suggestion(name: str, valid: Iterable[str]) -> str:
    names = {each.lower(): each for each in valid}
    starting = [each for each in names if len(name) > 2 and each.startswith(name.lower())]
    nearest = get_close_matches(name.lower(), names, n=1) or starting
    choice = f"There {'are' if len(names) > 1 else 'is'}: {', '.join(names.values())}." if names else "There are none."
    return f"Did you mean {names[nearest[0]]}? {choice}" if nearest else choice


def as_text(value: Any) -> Any:
    """Values that Snakemake has read already, in the form that `read` gives."""
    if isinstance(value, Mapping):
        return {str(key): as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(as_text, value))
    if isinstance(value, float) and value.is_integer() and value >= 1000:  # once 1e6
        return str(int(value))
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def read(path: Path) -> Document:
    """YAML's own types are not used, as they make text of 1e6, 8 of 010, 1.1 of 1.10, and false of no."""
    from bs4 import UnicodeDammit

    document = Document(str(path))
    try:
        text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        root = yaml.compose(text.replace("\xa0", " "), yaml.SafeLoader)  # a no-break space, pasted from a web page
    except OSError as error:
        raise GaplineError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hints = (hint for found, hint in _HINTS.items() if found in str(error.problem))
        hint = next(hints, "Check the indentation, and quote a value that starts with { or holds ': '.")
        raise GaplineError(f"{path}, line {line}: this is not YAML ({error.problem}). {hint}") from None
    except (yaml.YAMLError, RecursionError):
        raise GaplineError(f"{path} is not YAML. Save it as plain text, in UTF-8.") from None
    document.content = _content(document, root, ()) if root else None
    return document


def _content(document: Document, node: yaml.Node, key: Key) -> Any:
    if len(key) > _DEEPEST:
        raise document.error(key[:3], "it is nested too deeply, or holds itself.")
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else Quoted(node.value) if node.style else node.value
    if isinstance(node, yaml.SequenceNode):
        _refuse_split_values(document, node, key)
        return [_content(document, item, (*key, index)) for index, item in enumerate(node.value)]
    merged: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for name, value in node.value:
        if name.tag.endswith(":merge"):
            bases = _content(document, value, (*key, 0))
            for base in reversed(bases) if isinstance(bases, list) else [bases]:
                if not isinstance(base, dict):
                    raise document.error(key, "<< must name a mapping.")
                merged |= base
            continue
        if not isinstance(name, yaml.ScalarNode):
            raise document.error(key, "a value that starts with { must be in quotes.")
        first = document.lines.get((*key, name.value))
        document.lines[*key, name.value] = name.start_mark.line + 1
        if name.value in own:
            raise document.error((*key, name.value), f"it is on line {first} already. Keep one of them.")
        own[name.value] = _content(document, value, (*key, name.value))
    return merged | own


def _refuse_split_values(document: Document, node: yaml.SequenceNode, key: Key) -> None:
    """In brackets every comma starts a new value, which would silently make three of 1,000,000."""
    for item in node.value if node.flow_style else ():
        if isinstance(item, yaml.ScalarNode) and not item.style:
            before = (item.start_mark.buffer or "")[: item.start_mark.pointer]
            if re.fullmatch(r"0\d\d", item.value) and re.search(r"\d,$", before[-2:]):
                raise document.error(key, "a comma inside a number splits it. Write 1_000_000 or 1e6.")
            if re.fullmatch(r"\(\d+", item.value):
                raise document.error(key, "a comma inside (32, 8) splits it. Write 32x8 or [32, 8].")
