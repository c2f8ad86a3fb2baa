"""Gives a launch the shape that a sweep found, or the usual one."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from gapline.base.labels import config_label
from gapline.edits.model import Edit, Grade, Refusal
from gapline.kernels.editing.bodies import body_at
from gapline.kernels.editing.files import Draft, EditedFile, edit
from gapline.kernels.editing.launches import (
    Coverage,
    LaunchSite,
    is_only_for,
    rewrite_shapes,
    site_of,
    sites_like,
    write_out,
)
from gapline.kernels.editing.values import resolved
from gapline.kernels.mistakes import Mistake
from gapline.kernels.ptx.threads import AXES
from gapline.kernels.shapes import own_shape
from gapline.store.kernels import Kernel, TriedShape

_WHY = "Blocks of this shape keep the GPU fuller."


def reshape(mistake: Mistake) -> Iterator[Edit]:
    kernel, shape = mistake.kernel, mistake.shape
    if shape and kernel.launched:
        change = {"elementwise": _set_block_size, "triton": _set_constants}.get(kernel.language, _set_block)
        in_another_order = kernel.language == "triton" or any(access.op == "atomic" for access in kernel.accesses)
        title, grade = (
            f"Launch with {config_label(shape.tuning)}",
            Grade.ROUNDING if in_another_order else Grade.IDENTICAL,
        )
        yield from edit(title, kernel.launched[0], grade, partial(_reshape, change=change, kernel=kernel, shape=shape))


def _reshape(
    draft: Draft, change: Callable[[Draft, Kernel, TriedShape], None], kernel: Kernel, shape: TriedShape
) -> None:
    """A shape is known to be right only for the code that was judged."""
    for line in (line for line in kernel.lines if line.location):
        file, number = draft.at(line.location)
        start = file.start_of_line(number)
        if line.text.isascii() and file.text[start : file.end_of_line(start)].strip() != line.text:
            raise Refusal("the kernel has changed since its shapes were tried")
    change(draft, kernel, shape)


def _set_block(draft: Draft, kernel: Kernel, shape: TriedShape) -> None:
    site, coverage = site_of(draft, kernel), Coverage(kernel, kernel.block, shape.block)
    assert site.block
    sides = [resolved(site.file, side) for side in site.sides(site.block)]
    numbers = {node: new for node, new, old in zip(sides, shape.block, kernel.block, strict=False) if new != old}
    if not _change_numbers(site, coverage, numbers):
        write_out(site, coverage, shape.tuning["block"].count("x") + 1)
        site.file.explain(site.call, _WHY)


def _change_numbers(site: LaunchSite, coverage: Coverage, numbers: Mapping[ast.AST, int]) -> bool:
    """Changes the numbers where they are written, as an owner would, if the grid then follows and nothing else does."""
    sites = sites_like(site, coverage.kernel)
    if not all(isinstance(node, ast.Constant) for node in numbers):
        return False
    for changes in (numbers, {**dict(_repeated_in_grid(site, coverage)), **numbers}):
        reached = [each for each in sites if each is site or any(map(each.depends_on, changes))]
        if all(is_only_for(sites, node) for node in changes) and all(
            coverage.holds(each, changes) for each in [site, *reached]
        ):
            rewrite_shapes(sites, {node: str(value) for node, value in changes.items()})
            site.file.explain(next(iter(numbers), site.call), _WHY)
            return True
    return False


def _repeated_in_grid(site: LaunchSite, coverage: Coverage) -> Iterator[tuple[ast.AST, int]]:
    """As in `(n + 31) // 32`."""
    for side, old, new in zip(site.sides(site.grid), coverage.old_sides, coverage.new_sides, strict=False):
        for node in ast.walk(resolved(site.file, side)):
            is_a_term = (
                isinstance(parent := site.file.parents[node], ast.BinOp) and isinstance(parent.op, ast.Add)
                if node in site.file.parents
                else False
            )
            if isinstance(node, ast.Constant) and (node.value == old or (node.value == old - 1 and is_a_term)):
                yield node, new - (node.value != old)


def _set_keyword(file: EditedFile, call: ast.Call, name: str, value: object) -> None:
    if any(each.arg is None for each in call.keywords):
        raise Refusal("its launch takes keywords from elsewhere")
    if found := [each for each in call.keywords if each.arg == name]:
        file.rewrite(found[0].value, str(value))
    else:
        file.insert(max(file.span(each)[1] for each in [*call.args, *call.keywords]), f", {name}={value}")


def _set_block_size(draft: Draft, kernel: Kernel, shape: TriedShape) -> None:
    file, line = draft.at(kernel.launched[0])
    calls = (
        node
        for node in ast.walk(file.tree)
        if isinstance(node, ast.Call) and node.lineno <= line <= (node.end_lineno or 0)
    )
    if len(own := [call for call in calls if "ElementwiseKernel" in ast.unparse(resolved(file, call.func))]) != 1:
        raise Refusal(f"its call cannot be told from the others at {file.path}:{line}")
    _set_keyword(file, own[0], "block_size", shape.block[0])
    file.explain(own[0], _WHY)


def _set_constants(draft: Draft, kernel: Kernel, shape: TriedShape) -> None:
    site, function = site_of(draft, kernel), body_at(draft, kernel, kernel.defined).function
    assert function and isinstance(site.call, ast.Call)
    if any("autotune" in ast.unparse(each) or "heuristics" in ast.unparse(each) for each in function.decorator_list):
        raise Refusal("Triton chooses its constants. Add this shape to those that it may choose")
    given = dict(zip((each.arg for each in function.args.args), site.call.args, strict=False))
    given |= {str(each.arg): each.value for each in site.call.keywords}
    old = own_shape(kernel).tuning
    changed = {name: int(value) for name, value in shape.tuning.items() if value != old[name]}
    tile = [kernel.tile.get(axis, 1) for axis in AXES]
    constants = {name: changed.get(name, value) for name, value in kernel.constants.items()}
    coverage = Coverage(
        kernel, tile, _new_tile(kernel, shape, tile, list(constants.values())), (0, 1, 2), kernel.constants, constants
    )
    numbers = {resolved(site.file, given[name]): value for name, value in changed.items() if name in given}
    if not (in_place := _change_numbers(site, coverage, numbers)):
        if not coverage.holds(site, {}):
            write_out(site, coverage, len(site.sides(site.grid)))
        site.file.explain(site.call, _WHY)
    for name, value in changed.items():
        if name not in given:
            _set_keyword(site.file, site.call, name, value)
        elif not in_place:
            site.file.rewrite(given[name], str(value))


def _new_tile(kernel: Kernel, shape: TriedShape, old: Sequence[int], lengths: Sequence[int]) -> list[int]:
    """Which constant belongs to which axis shows in the grid."""
    return [
        next((new for new in lengths if axis in kernel.tile and -(-had * side // new) == has), side)
        for axis, had, has, side in zip(AXES, kernel.grid, shape.grid, old, strict=True)
    ]
