"""Makes each row of a tile in shared memory one element longer."""

import ast
import re
from collections.abc import Iterator
from functools import partial

from gapline.edits.model import Edit, Grade, Refusal
from gapline.kernels.editing.bodies import Body, body_at, closing
from gapline.kernels.editing.files import Draft, edit
from gapline.kernels.mistakes import Mistake

_WHY = "One more element in a row spreads a column over all banks."
_FLAT = "the tile is not declared with rows"
_AS_A_WHOLE = "the tile is also used other than by row and column"


def pad_tile(mistake: Mistake) -> Iterator[Edit]:
    return edit("Pad the tile in shared memory", mistake.locations[0], Grade.IDENTICAL, partial(_pad, mistake=mistake))


def _pad(draft: Draft, mistake: Mistake) -> None:
    body, lines = (
        body_at(draft, mistake.kernel, mistake.kernel.defined),
        [draft.at(each)[1] for each in mistake.locations],
    )
    used = {
        name for line in lines for way in body.ways_to(line) for name in re.findall(r"(\w+)\s*\[", body.text(way[-1]))
    }
    names = {access.array for access in mistake.accesses if access.array} or used
    if not sum([(_pad_python if body.function else _pad_cpp)(body, name) for name in sorted(names)]):
        raise Refusal(_FLAT)


def _pad_cpp(body: Body, name: str) -> bool:
    declared = body.find(rf"__shared__[^;]*?\b{name}\s*(?:\[[^]]+\]\s*)+\[([^]]+)\](?!\s*\[)")
    if len(declared) != 1:
        return False
    for use in body.find(rf"(?<![\w.]){name}\b\s*"):
        by_element = body.code[use.end()] == "[" and body.code[closing(body.code, use.end()) :].lstrip()[0] == "["
        if not by_element or re.search(r"[(,=)]\s*&\s*$", body.code[body.root.start : use.start()]):
            raise Refusal(_AS_A_WHOLE)
    body.file.replace(*declared[0].span(1), _one_more(declared[0][1].strip()))
    body.explain(body.ways_to(body.file.line_at(declared[0].start()))[0][-1], _WHY)
    return True


def _one_more(length: str) -> str:
    return (
        str(int(length) + 1)
        if length.isdigit()
        else f"({length}) + 1"
        if re.search(r"[<>?&|]", length)
        else f"{length} + 1"
    )


def _pad_python(body: Body, name: str) -> bool:
    assert body.function
    file, uses = body.file, [node for node in ast.walk(body.function) if isinstance(node, ast.Name) and node.id == name]
    made = getattr(file.parents[uses[0]], "value", None) if uses else None
    if not (isinstance(made, ast.Call) and ast.unparse(made.func).endswith("shared.array")):
        return False
    shape = next(iter([*made.args, *(each.value for each in made.keywords if each.arg == "shape")]))
    if not isinstance(shape, ast.Tuple) or len(shape.elts) < 2:
        return False
    for use in (file.parents[use] for use in uses[1:]):
        if not isinstance(use, ast.Subscript) or ":" in ast.unparse(use.slice) or not isinstance(use.slice, ast.Tuple):
            raise Refusal(_AS_A_WHOLE)
    if isinstance(length := shape.elts[-1], ast.Constant):
        file.rewrite(length, _one_more(file.source(length)))
        file.explain(made, _WHY)
        return True
    # Numba wants a shape that is made of plain constants.
    padded = body.new_name(f"PADDED_{ast.unparse(length).rpartition('.')[2]}".upper())
    first = min([body.function.lineno, *(each.lineno for each in body.function.decorator_list)])
    indent = file.indent_at(body.start)
    apart = "\n" * (1 if indent else 2)
    file.insert(file.start_of_line(first), f"{indent}{padded} = {file.source(length)} + 1  # {_WHY}\n{apart}")
    file.rewrite(length, padded)
    return True
