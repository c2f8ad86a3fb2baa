"""Takes away what limits a kernel's registers."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from gapline.edits.model import Edit, Grade
from gapline.kernels.editing.files import Draft, edit
from gapline.kernels.mistakes import Mistake

_WHY = "With a limit on its registers, the kernel spilled them to memory."


def lift_register_cap(mistake: Mistake) -> Iterator[Edit]:
    where = mistake.kernel.register_cap
    note = "With more registers, a launch with larger blocks than this one's may no longer fit."
    return edit("Lift the limit on registers", where, Grade.IDENTICAL, partial(_lift, where=where), note)


def _lift(draft: Draft, where: str) -> None:
    file, line = draft.at(where)
    start = file.start_of_line(line)
    if blocks := re.compile(r"__launch_bounds__\s*\([^,()]+(,[^()]+)\)").search(
        file.text, start, file.end_of_line(start)
    ):
        file.replace(*blocks.span(1), "")
        return
    for node in ast.walk(file.tree) if file.path.endswith(".py") else ():
        is_keyword = isinstance(node, ast.keyword) and node.arg in ("max_registers", "launch_bounds", "maxnreg")
        is_option = isinstance(node, ast.Constant) and re.fullmatch(r"--?maxrregcount=\d+", str(node.value))
        if (is_keyword or is_option) and node.lineno == line:  # type: ignore[attr-defined]
            options = file.parents[node]
            if isinstance(options, ast.Tuple) and len(options.elts) == 2:  # what is left needs its comma
                file.rewrite(options, f"({file.source(options.elts[options.elts[0] is node])},)")
            else:
                file.drop(node)
            file.explain(node, _WHY)
