"""Keeps on the GPU the host arrays that a step gives to kernels, which Numba copies in and back at every launch.

Each gets a twin. A swap or a copy among them is done to the twins, and a rare branch first gets the ones that it uses.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import libcst as cst

from gapline.edits import constants
from gapline.edits.clocks import clock_in_a_step, clocks_in
from gapline.edits.evidence import Evidence
from gapline.edits.kernel_arguments import may_be_written
from gapline.edits.launches import is_surely_a_launch
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.project import holders_of, require_one_end
from gapline.edits.rewriting import Editing
from gapline.edits.sources import SourceLine, Sources
from gapline.edits.spelling import REDUCING_METHODS
from gapline.edits.syntax import LOOPS, PythonFile, below, method_name, only_part, root_name
from gapline.edits.waits import require_work_in_order

_COMMENT = "# Numba would copy a host array in and back at every launch."
_ONLY_READING = ("numpy", "matplotlib", "print", "float", "int", "len", "abs")
_COPYING_METHODS = ("copy", "tolist", "astype", "flatten", *REDUCING_METHODS)


def offers(evidence: Evidence) -> Iterator[Edit]:
    """One edit for all launches, as they may share arrays."""
    for line in evidence.lines_of("numba"):
        editing = Editing(evidence, evidence.sources, line.path)
        if _host_arguments(editing, _launch_at(editing, line.number)):
            apply = partial(_keep_on_gpu, evidence, line)
            yield Edit("Keep the kernels' arrays on the GPU", line, Grade.IDENTICAL, apply, stage=Stage.COPIES)
            return


def _launch_at(editing: Editing, line: int) -> cst.Call | None:
    return next((call for call in editing.file.calls_at(line) if is_surely_a_launch(editing, call)), None)


def _launches_in(editing: Editing, node: cst.CSTNode) -> list[cst.Call]:
    return [call for call in below(node, cst.Call) if is_surely_a_launch(editing, call)]


def _host_arguments(editing: Editing, launch: cst.Call | None) -> list[cst.Name]:
    given = [each.value for each in (launch.args if launch else ())]
    return [name for name in given if isinstance(name, cst.Name) and editing.held(name).kind == "numpy"]


def _keep_on_gpu(evidence: Evidence, line: SourceLine, sources: Sources) -> Sources:
    editing = Editing(evidence, sources, line.path)
    if (first := _launch_at(editing, editing.now(line))) is None:
        raise Refusal("another edit has changed that line")
    twins = _Twins(editing, constants.before_the_steps(editing, first))
    refused: dict[str, Refusal] = {}
    for name in twins.given:
        try:
            twins.require_no_other_use(name)
        except Refusal as refusal:
            refused |= dict.fromkeys(twins.partners(name), refusal)
    if len(refused) == len(twins.given):
        raise next(iter(refused.values()))
    return twins.made([name for name in twins.given if name not in refused])


class _Twins:
    def __init__(self, editing: Editing, anchor: Any) -> None:
        self.editing, self.file, self.anchor = editing, editing.file, anchor
        self.given = defaultdict[str, list[cst.Name]](list)  # each array, with the places where a launch takes it
        self.launches = _launches_in(editing, anchor)
        for name in (each for launch in self.launches for each in _host_arguments(editing, launch)):
            self.given[name.value].append(name)
        body: list[Any] = list(anchor.body.body) if isinstance(anchor, LOOPS) else []
        self.exchanges = [each for each in body if self._is_a_swap(each) or self._is_a_copy(each)]
        self.rare_branches = [each for each in body if self._is_a_rare_branch(each)]

    def _names_in(self, *nodes: cst.CSTNode) -> list[str]:
        return [name.value for name in self.file.variables_in(*nodes) if name.value in self.given]

    def _is_a_swap(self, statement: cst.CSTNode) -> bool:
        part = only_part(statement)
        sides = [*(each.target for each in part.targets), part.value] if isinstance(part, cst.Assign) else []
        codes = [sorted(self.file.code(each.value) for each in getattr(side, "elements", ())) for side in sides]
        return len(codes) == 2 and bool(codes[0]) and codes[0] == codes[1] and set(codes[0]) <= set(self.given)

    def _is_a_copy(self, statement: cst.CSTNode) -> bool:
        """`old[:] = new`, of arrays that are alike."""
        part = only_part(statement)
        if not (isinstance(part, cst.Assign) and len(part.targets) == 1):
            return False
        target, source = part.targets[0].target, part.value
        if not isinstance(target, cst.Subscript) or any(self.file.code(e.slice).strip() != ":" for e in target.slice):
            return False
        are_given = {self.file.code(target.value), self.file.code(source)} <= set(self.given)
        return are_given and self.editing.held(target.value).shape == self.editing.held(source).shape

    def _is_a_rare_branch(self, statement: Any) -> bool:
        if not (isinstance(statement, cst.If) and isinstance(statement.body, cst.IndentedBlock)):
            return False
        is_rare = self.editing.evidence.observed.steps and not self.editing.runs_in_every_step(statement.body.body[0])
        return bool(is_rare) and not _launches_in(self.editing, statement)

    def partners(self, name: str) -> list[str]:
        """With itself. Either all of them get a twin, or none does."""
        found = [name]
        for each in found:
            together = [names for names in map(self._names_in, self.exchanges) if each in names]
            found += dict.fromkeys(other for names in together for other in names if other not in found)
        return found

    def is_written(self, name: str) -> bool:
        return len(self.partners(name)) > 1 or any(may_be_written(self.editing, each) for each in self.given[name])

    def _rare_uses(self, name: str, branch: cst.If) -> list[cst.Name]:
        return [each for each in self.file.variables_in(branch.body) if each.value == name]

    def require_no_other_use(self, name: str) -> None:
        file, first = self.file, self.given[name][0]
        rare = [use for branch in self.rare_branches for use in self._rare_uses(name, branch)]
        only_read = [use for use in rare if _is_only_read(file, use)]
        constants.require_constant(self.editing, first, self.anchor, [*self.given[name], *self.exchanges, *only_read])
        if not self.is_written(name):
            return
        if not isinstance(self.anchor, LOOPS):
            raise Refusal(f"there is no one place at which {name} could be copied back")
        holders = holders_of(self.editing, first)
        require_one_end(self.editing, self.anchor, [], for_callers=bool(holders))
        if reader := next((each for holder in holders for each in self._readers_through(holder)), None):
            raise Refusal(f"{file.where(reader)} may read {name}")
        for alias in file.aliases(first):
            mention = next(constants.mentions_from(file, alias, self.anchor), None)
            if mention and alias.value not in self.partners(name):
                raise Refusal(f"{file.where(mention)} may read {name} as {alias.value}")

    def _readers_through(self, holder: cst.Name) -> Iterator[cst.CSTNode]:
        """A callback may read the caller's array, and any use of an object may read the array that it holds."""
        file = self.file
        if isinstance(file.parent(holder), cst.Param):
            for call in below(self.anchor, cst.Call):
                root = root_name(call.func)
                if root and root.value not in self.given and not (call in self.launches or file.is_changed_here(root)):
                    yield from (call for each in file.mentions(root) if isinstance(file.parent(each), cst.Param))
        elif holder.value not in self.given:
            for use in constants.mentions_from(file, holder, self.anchor):
                is_for_a_launch = any(file.is_in(use, launch.func) for launch in self.launches)
                if not (is_for_a_launch or self.editing.held(file.whole_path(use)).is_a_number):
                    yield use

    def _needs_each_wait(self) -> bool:
        """Numba copies back even an array that a kernel only reads, so each such launch waited for its kernel."""
        editing, is_timed = self.editing, any(clocks_in(self.editing))
        if is_timed and (not isinstance(self.anchor, LOOPS) or clock_in_a_step(editing, self.anchor)):
            return True
        try:
            require_work_in_order(editing)
            if is_timed:
                require_one_end(editing, self.anchor, [])
        except Refusal:
            return True
        return False

    def made(self, names: list[str]) -> Sources:
        editing, cuda = self.editing, self.editing.module_name("numba.cuda")
        twin = {name: editing.new_name(f"{name}_on_gpu") for name in names}
        back = {name: f"{twin[name]}.copy_to_host({name})" for name in names if self.is_written(name)}
        uploads = [f"{twin[name]} = {cuda}.to_device({name})" for name in names]
        editing.insert_before(self.anchor, "\n".join([_COMMENT, *uploads]))
        for name in names:
            for each in self.given[name]:
                editing.replace(each, twin[name])
        wait = f"{cuda}.synchronize()  # as the copies did"
        if self._needs_each_wait():
            for statement in dict.fromkeys(self.file.statement_of(each) for name in names for each in self.given[name]):
                editing.insert_after(statement, wait)
        elif not back and any(clocks_in(editing)):
            editing.insert_after(self.anchor, f"{wait}, for the time that is taken of the loop")
        for statement in self.exchanges:
            if self._names_in(statement)[0] in twin:
                self._exchange([twin[name] for name in self._names_in(statement)], statement)
        for name, code in back.items():
            editing.insert_after(self.anchor, code)
            for branch in (each for each in self.rare_branches if self._rare_uses(name, each)):
                editing.insert_before(branch.body.body[0], code)
        editing.retired |= {f"{name} in the loop" for name in back}
        return editing.done()

    def _exchange(self, twins: list[str], statement: cst.CSTNode) -> None:
        """The host's arrays are still swapped, so that each twin is copied back to its own."""
        if self._is_a_swap(statement):
            half = len(twins) // 2
            self.editing.insert_after(statement, f"{', '.join(twins[:half])} = {', '.join(twins[half:])}")
        else:
            (copy,) = self.editing.statements(f"{twins[0]}.copy_to_device({twins[1]})")
            self.editing.change(statement, lambda each: each.with_changes(body=copy.body))


def _is_only_read(file: PythonFile, name: cst.Name) -> bool:
    """And not kept, nor handed to code that might change or keep it."""
    if file.is_bound_here(name) or file.is_changed_here(name):
        return False
    path = file.whole_path(name)
    user = file.parent(path)
    if isinstance(user, cst.Arg):
        function = file.dotted(file.parent(user))
        return function.partition(".")[0] in _ONLY_READING and not function.endswith(("asarray", "reshape", "ravel"))
    is_computed_with = isinstance(user, cst.BinaryOperation | cst.Comparison | cst.FormattedStringExpression)
    return is_computed_with or (file.is_called(path) and method_name(user) in _COPYING_METHODS)
