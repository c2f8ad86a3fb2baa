"""Puts together the one file that the patch adds."""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

NAME = "cuda_graph.py"
_PACKAGE = Path(__file__).parents[2]


@cache
def helper_from(*wanted: Path) -> bytes:
    """A library's parts, below those that they build on, with one docstring and one block of imports."""
    parts = list(dict.fromkeys(each for part in wanted for each in _with_its_foundations(part)))
    modules, names, bodies = set[str](), defaultdict[str, set[str]](set), list[str]()
    for each in parts:
        for node in (imports := _imports(each)):
            if isinstance(node, ast.Import):
                modules.add(node.names[0].name)
            elif not (module := node.module or "").startswith("gapline."):
                names[module].update(alias.name for alias in node.names)
        bodies.append("\n".join(each.read_text().splitlines()[imports[-1].end_lineno :]).strip())
    lines = [f"import {module}" for module in sorted(modules)]
    lines += [f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names)]
    standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    head = [
        f'"""{ast.get_docstring(ast.parse(parts[0].read_text()))}\n"""',
        "\n".join(standard),
        "\n".join(each for each in lines if each not in standard),
    ]
    return "\n\n".join([*head, "\n\n\n".join(bodies) + "\n"]).encode()


def _with_its_foundations(part: Path) -> Iterator[Path]:
    for node in _imports(part):
        if isinstance(node, ast.ImportFrom) and (module := node.module or "").startswith("gapline."):
            yield from _with_its_foundations(_PACKAGE.parent.joinpath(*module.split(".")).with_suffix(".py"))
    yield part


def _imports(part: Path) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.parse(part.read_text()).body if isinstance(node, ast.Import | ast.ImportFrom)]
