"""Finds a kernel's launches in the source, and gives them other blocks with grids that cover the same threads."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from gapline.edits.model import Refusal
from gapline.kernels.editing.files import Draft, EditedFile
from gapline.kernels.editing.values import Evaluation, definition, resolved, returned
from gapline.kernels.ptx.threads import AXES
from gapline.store.kernels import Kernel

_TRIALS = 40  # sizes at which a grid is tried. Rounding down shows in nearly each


@dataclass
class LaunchSite:
    file: EditedFile
    kernel: ast.expr
    call: ast.AST
    grid: ast.expr
    block: ast.expr | None  # Triton has none

    def sides(self, lengths: ast.expr) -> list[ast.AST]:
        """The code for each axis, where that can be told apart."""
        whole = resolved(self.file, lengths)
        whole = resolved(self.file, returned(whole) or whole)
        return list(whole.elts) if isinstance(whole, ast.Tuple | ast.List) else [whole]

    def shape_code(self) -> Iterator[ast.AST]:
        for part in (self.grid, self.block or self.call):
            yield from _reach(self.file, part)

    def depends_on(self, node: ast.AST) -> bool:
        return node in self.shape_code()


def _reach(file: EditedFile, node: ast.AST | None, depth: int = 0) -> Iterator[ast.AST]:
    """All the code that its value comes from."""
    for inner in ast.walk(node) if node and depth < 10 else ():
        yield inner
        yield from _reach(file, definition(file, inner), depth + 1)


def rewrite_shapes(sites: Sequence[LaunchSite], texts: Mapping[ast.AST, str]) -> None:
    """Of code that is only for these launches, so that the variables that follow from it are no results."""
    file = sites[0].file
    for node, text in texts.items():
        file.rewrite(node, text)
    for name in (each for site in sites for each in site.shape_code() if isinstance(each, ast.Name)):
        if any(each in texts for each in _reach(file, definition(file, name))):
            file.retired.add(name.id)


def sites_in(file: EditedFile, kernel: Kernel) -> Iterator[LaunchSite]:
    """Whatever has the form of a launch in the kernel's language."""
    for node in ast.walk(file.tree):
        match kernel.language, node:
            case "numba", ast.Subscript(name, ast.Tuple([grid, block, *_]), ast.Load()):
                parent = file.parents[node]
                if isinstance(parent, ast.Assign) or (isinstance(parent, ast.Call) and parent.func is node):
                    yield LaunchSite(file, name, parent, grid, block)
            case "triton", ast.Call(ast.Subscript(name, grid)):
                yield LaunchSite(file, name, node, grid, None)
            case "cuda", ast.Call(name, arguments, keywords):
                given = dict(zip(("grid", "block", "args"), arguments, strict=False))
                given |= {str(each.arg): each.value for each in keywords}
                if {"grid", "block", "args"} <= given.keys():
                    yield LaunchSite(file, name, node, given["grid"], given["block"])


def site_of(draft: Draft, kernel: Kernel) -> LaunchSite:
    file, line = draft.at(kernel.launched[0] if kernel.launched else "")
    here = [
        node
        for node in ast.walk(file.tree)
        if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    calls = [
        *here,
        *(
            file.parents.get(resolved(file, call.func))
            for call in here
            if kernel.language == "numba" and isinstance(call.func, ast.Name)
        ),
    ]
    if len(found := [site for site in sites_in(file, kernel) if site.call in calls]) != 1:
        raise Refusal(f"its grid and block are not written out at {file.path}:{line}")
    return found[0]


def sites_like(site: LaunchSite, kernel: Kernel) -> list[LaunchSite]:
    return [each for each in sites_in(site.file, kernel) if ast.unparse(each.kernel) == ast.unparse(site.kernel)]


def is_only_for(sites: Sequence[LaunchSite], node: ast.AST) -> bool:
    """Whether this code bears on nothing but the shapes of these launches. Another kernel may need its value."""
    file, inside = sites[0].file, []
    for holder in file.around(node):
        inside.append(holder)
        if any(holder in (site.grid, site.block) or (holder is site.call and site.block is None) for site in sites):
            return True
        if isinstance(holder, ast.Assign | ast.AnnAssign | ast.FunctionDef):
            uses = [
                each
                for each in ast.walk(file.tree)
                if isinstance(getattr(each, "ctx", None), ast.Load) and definition(file, each) in inside
            ]
            is_shared = _is_named_elsewhere(file, uses, is_global=file.parents[holder] is file.tree)
            return bool(uses) and not is_shared and all(is_only_for(sites, use) for use in uses)
    return False


def _is_named_elsewhere(file: EditedFile, uses: Sequence[ast.AST], *, is_global: bool) -> bool:
    """A global by a file that imports this one, or an attribute of `self` from outside its class too."""
    names = {ast.unparse(use).removeprefix("self.") for use in uses if is_global or isinstance(use, ast.Attribute)}
    reads = (each for each in ast.walk(file.tree) if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Load))
    is_read_outside = not is_global and any(each.attr in names and not definition(file, each) for each in reads)
    return is_read_outside or (bool(names) and any(names & words for words in file.importers.values()))


def _three(value: Any) -> tuple[int, ...]:
    return (*(value if isinstance(value, tuple) else (value,)), 1, 1)[:3]


@dataclass
class Coverage:
    """What a launch's threads must be after an edit: along each axis, those that it had along the axis `source`."""

    kernel: Kernel
    old_sides: Sequence[int]  # of its block, or of its tile
    new_sides: Sequence[int]
    source: Sequence[int] = (0, 1, 2)
    old_constants: Mapping[str, int] | None = None  # what Triton gives a grid that is a function
    new_constants: Mapping[str, int] | None = None

    def is_guarded(self, axis: int) -> bool:
        return AXES[self.source[axis]] in self.kernel.guarded_axes

    def holds(self, site: LaunchSite, changes: Mapping[ast.AST, Any]) -> bool:
        """At any size. A kernel that checks its bounds may have up to a block more, or less of what was spare."""
        with suppress(ArithmeticError, LookupError, TypeError, ValueError):
            return all(self._holds_for(site, changes, seed) for seed in range(_TRIALS))
        return False

    def _holds_for(self, site: LaunchSite, changes: Mapping[ast.AST, Any], seed: int) -> bool:
        before, after = Evaluation(site.file, seed), Evaluation(site.file, seed, changes)
        old, new = self._grid(site, before, self.old_constants), self._grid(site, after, self.new_constants)
        if site.block and [_three(each.of(site.block)) for each in (before, after)] != [
            tuple(self.old_sides),
            tuple(self.new_sides),
        ]:
            return False
        for axis, source in enumerate(self.source):
            had, has = old[source] * self.old_sides[source], new[axis] * self.new_sides[axis]
            least = had - (0 if before.is_constant else self.old_sides[source] - 1)
            if has != had and not (self.is_guarded(axis) and least <= has <= had + 2 * self.new_sides[axis]):
                return False
        return True

    def _grid(self, site: LaunchSite, evaluation: Evaluation, constants: Mapping[str, int] | None) -> tuple[int, ...]:
        function = resolved(site.file, site.grid)
        return _three(
            evaluation.call(function, [dict(constants or {})]) if returned(function) else evaluation.of(site.grid)
        )


def _constant_sides(file: EditedFile, lengths: ast.expr) -> tuple[int, ...] | None:
    value = (evaluation := Evaluation(file)).of(lengths)
    return _three(value) if isinstance(value, int | tuple) and evaluation.is_constant else None


def _side(site: LaunchSite, lengths: ast.expr, axis: int, *, may_be_a_number: bool) -> str:
    if may_be_a_number and not isinstance(resolved(site.file, lengths), ast.Tuple):
        lengths = ast.Tuple([lengths])
    if not isinstance(lengths, ast.Tuple):
        return f"{ast.unparse(lengths)}[{axis}]"
    node = lengths.elts[axis] if axis < len(lengths.elts) else ast.Constant(1)
    return f"({ast.unparse(node)})" if isinstance(node, ast.BinOp | ast.IfExp | ast.UnaryOp) else ast.unparse(node)


def write_out(site: LaunchSite, coverage: Coverage, axes: int) -> None:
    """Works the new grid out from the old one, at the launch. That needs no other line to change."""
    file, kernel = site.file, coverage.kernel
    if returned(resolved(file, site.grid)):
        raise Refusal("its grid is a function that does not follow its constants")

    side = partial(_side, site, may_be_a_number=axes == 1 and kernel.language == "numba")

    def written(parts: Sequence[object]) -> str:
        joined = ", ".join(map(str, parts))
        return f"({joined})" if axes > 1 else joined if kernel.language == "numba" else f"({joined},)"

    grid, conditions, blocks = [], [], _constant_sides(file, site.grid)
    block_is_fixed = not site.block or _constant_sides(file, site.block) == tuple(coverage.old_sides)
    for axis, source in enumerate(coverage.source[:axes]):
        old, new = coverage.old_sides[source], coverage.new_sides[axis]
        threads = f"{side(site.grid, source)} * {side(site.block, source) if site.block else old}"
        if old == new and block_is_fixed:
            grid.append(side(site.grid, source))
        elif coverage.is_guarded(axis):
            grid.append(f"({threads} + {new - 1}) // {new}")
        else:
            grid.append(f"{threads} // {new}")
            conditions += [] if blocks and blocks[source] * old % new == 0 else [f"{threads} % {new} == 0"]
    if conditions and not site.block:
        raise Refusal("it has no mask, and its size may change")
    texts = {site.grid: written(grid)}
    if site.block and not (block_is_fixed and coverage.old_sides == coverage.new_sides):
        texts[site.block] = written(coverage.new_sides[:axes])
    for node, text in texts.items():
        file.rewrite(node, f"{text} if {' and '.join(conditions)} else {file.source(node)}" if conditions else text)
