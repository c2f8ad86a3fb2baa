"""Puts together the one file that the patch adds."""

import ast
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

NAME = "cuda_graph.py"


@cache
def helper_from(part: Path) -> bytes:
    """A library's part, below those of this folder that it builds on, with one docstring and one block of imports."""
    parts, modules, names, bodies = [part], set[str](), defaultdict[str, set[str]](set), list[str]()
    for each in parts:
        text = each.read_text()
        tree = ast.parse(text)
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in imports:
            if isinstance(node, ast.Import):
                modules.add(node.names[0].name)
            elif (module := node.module or "").startswith("gapline."):
                parts.append(Path(__file__).with_name(f"{module.rpartition('.')[2]}.py"))
            else:
                names[module].update(alias.name for alias in node.names)
        bodies.insert(0, "\n".join(text.splitlines()[imports[-1].end_lineno :]).strip())
    lines = [f"import {module}" for module in sorted(modules)]
    lines += [f"from {module} import {', '.join(sorted(names[module]))}" for module in sorted(names)]
    standard = [line for line in lines if line.split()[1].partition(".")[0] in sys.stdlib_module_names]
    head = [
        f'"""{ast.get_docstring(tree)}\n"""',
        "\n".join(standard),
        "\n".join(each for each in lines if each not in standard),
    ]
    return "\n\n".join([*head, "\n\n\n".join(bodies) + "\n"]).encode()
