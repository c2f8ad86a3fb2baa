"""A command in the configuration, and the cases that its grid makes of it."""

import itertools
import math
import re
import shlex
from typing import Any

from gapline.settings import values
from gapline.settings.document import Document, Key, suggestion

# {{name}} stands for {name} itself, and ${name} is a shell's.
_PLACEHOLDER = re.compile(r"\{(\{\w+(?:\[\d\])?\})\}|(?<!\$)\{([^\W\d]\w*)(?:\[(\d)\])?\}")
_SHELL_WORD = re.compile(r"\|\|?|&&?|;|\d?>>?(&\d|\S*)|<|~/\S*")
_MOST_CASES = 200  # each is run five times, so more would take hours
_PLAIN_KEYS = ("description", "steps", "step_line", "range", "profiler_api", "time_limit_s")


def expanded(document: Document, key: Key, entry: Any) -> dict[str, Any]:
    """The entry as JSON, with the words and variables of each case spelled out."""
    entry = entry if isinstance(entry, dict) else {"run": entry}
    words, env = _words(document, (*key, "run"), entry["run"]), entry.get("env", {})
    _refuse_shell_syntax(document, (*key, "run"), entry["run"], words)
    if odd := [name for name in env if not re.fullmatch(r"\w+", name)]:
        raise document.error((*key, "env", odd[0]), "a variable's name may hold letters, digits and '_' only.")
    if entry.get("range") and entry.get("profiler_api"):
        raise document.error((*key, "range"), "a capture starts at a range or by profiler_api, not both.")
    if "steps" in entry and (entry.get("range") or entry.get("profiler_api")):
        raise document.error((*key, "steps"), "a capture by steps takes no range and no profiler_api.")
    if "step_line" in entry and "steps" not in entry:
        raise document.error((*key, "step_line"), "it is only of use with the key steps.")
    grid = _grid(document, key, entry.get("grid", {}), [*words, *env.values()])
    cases = [dict(zip(grid, point, strict=True)) for point in itertools.product(*grid.values())]
    sources = entry.get("sources", [])
    return {
        "cases": [
            {
                "axes": axes,
                "words": [_filled(word, axes) for word in words],
                "env": {name: _filled(value, axes) for name, value in env.items()},
            }
            for axes in cases
        ],
        "sources": list(map(str, [sources] if isinstance(sources, str) else sources)),
        "nsys": _words(document, (*key, "nsys"), entry["nsys"]) if "nsys" in entry else [],
        **{name: entry[name] for name in _PLAIN_KEYS if name in entry},
    }


def _words(document: Document, key: Key, given: Any) -> list[str]:
    try:
        words = list(map(str, given)) if isinstance(given, list) else shlex.split(given)
    except ValueError as error:
        raise document.error(key, f"it cannot be split into words: {str(error).lower()}.") from None
    if not words or not all(isinstance(word, str) for word in given) or not words[0]:
        raise document.error(key, "it must be a command line, or a list of its words.")
    return words


def _refuse_shell_syntax(document: Document, key: Key, given: Any, words: list[str]) -> None:
    if re.match(r"\w+=", words[0]):
        raise document.error(key, f"no shell runs this. Put {words[0].partition('=')[0]} under the key env.")
    unquoted = re.sub(r"'[^']*'|\"[^\"]*\"|\\.", "_", given).split() if isinstance(given, str) else []
    if found := next((word for word in unquoted if _SHELL_WORD.fullmatch(word) or re.search(r"\$[\w{(]", word)), None):
        raise document.error(key, f"no shell runs this, so {found} would be an argument. Write: sh -c 'COMMAND'")


def _grid(document: Document, key: Key, given: dict[str, Any], texts: list[str]) -> dict[str, list[str]]:
    used = [match for text in texts for match in _PLACEHOLDER.finditer(text) if match[2]]
    if unknown := [match for match in used if match[2] not in given]:
        hint = suggestion(unknown[0][2], given) if given else f"Write {{{unknown[0][0]}}} to keep the braces."
        raise document.error((*key, "run"), f"{unknown[0][0]} is not in the grid. {hint}")
    grid = {}
    for axis, listed in given.items():
        place = (*key, "grid", axis)
        if not (uses := [match for match in used if match[2] == axis]):
            raise document.error(place, f"nothing uses it. Put {{{axis}}} in run or env.")
        sides = max((int(match[3]) + 1 for match in uses if match[3]), default=0)
        grid[axis] = _axis(document, place, listed, sides)
    if (count := math.prod(map(len, grid.values()))) > _MOST_CASES:
        raise document.error((*key, "grid"), f"it makes {count:,} cases, and {_MOST_CASES} is the most.")
    return grid


def _axis(document: Document, key: Key, listed: Any, sides: int) -> list[str]:
    """One parameter's values. `sides` is how many of a shape's sides the command asks for by their numbers."""
    if not isinstance(listed, list):
        if "," in listed and not isinstance(listed, values.Quoted) and not values.shape(listed):
            raise document.error(key, f"{listed} is unclear. Put a list in brackets, or one value in quotes.")
        listed = [listed]
    words = list(map(values.word, listed))
    if sides > 1 and all(map(str.isdigit, words)):  # [32, 8] is one shape, not two values
        words = ["x".join(words)]
    if short := [word for word in words if sides and len(_sides(word)) < sides]:
        raise document.error(key, f"{short[0]} is not a shape of {sides} sides or more, which the command asks for.")
    if twice := [word for word in words if words.count(word) > 1]:
        raise document.error(key, f"it holds {twice[0]} twice.")
    return words


def _sides(word: str) -> list[Any]:
    return values.shape(word) or [word]


def _filled(text: str, axes: dict[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        return match[1] or (str(_sides(axes[match[2]])[int(match[3])]) if match[3] else axes[match[2]])

    return _PLACEHOLDER.sub(value, text)
