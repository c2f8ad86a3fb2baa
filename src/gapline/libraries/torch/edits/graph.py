"""Runs a step's statements as one CUDA graph.

output = model(data)             @cuda_graph
loss = criterion(output)         def step(data):
loss.backward()             →        ...the same statements...
optimizer.step()                     return loss
                                 loss = step(data)
"""

from collections.abc import Iterator
from functools import partial, reduce
from pathlib import Path, PurePosixPath
from typing import Any

import libcst as cst

from gapline.edits.evidence import Evidence
from gapline.edits.flow import bound_before, flow_of
from gapline.edits.model import Edit, Grade, Refusal, Stage
from gapline.edits.rewriting import Editing
from gapline.edits.sources import Sources
from gapline.edits.syntax import below, only_part
from gapline.libraries.torch.edits.regions import Region, best_region, read_back_in

_HELPER = Path(__file__).with_name("cuda_graph.py")
_MOST_MEMORY = 0.4  # of the GPU's, as a graph keeps a step's memory for itself, beside what evaluation takes
_OLDEST_TORCH = (2, 4)
_COMMENT = "# One CUDA graph launches all this at once. Python took longer to launch it than the GPU to run it."


def offers(evidence: Evidence) -> Iterator[Edit]:
    lines = evidence.lines_of("torch", "launch_bound", "unfused_optimizer")
    has_one = any(b"cuda_graph" in evidence.sources.read(path) for path in evidence.paths)
    if lines and not has_one:
        note = "It adds cuda_graph.py, which records again whenever a shape, a mode or a number changes."
        line = evidence.own_loop or lines[0]
        yield Edit(
            "Run the step as one CUDA graph", line, Grade.ROUNDING, partial(_graph, evidence), note, Stage.LAUNCHES
        )


def _graph(evidence: Evidence, sources: Sources) -> Sources:
    version = tuple(int(part) for part in evidence.observed.versions.get("torch", "99.0").split(".")[:2])
    if version < _OLDEST_TORCH:
        raise Refusal("that needs PyTorch 2.4 or later")
    if evidence.observed.ranks > 1:
        raise Refusal("all ranks of a job would have to record at once")
    if evidence.observed.memory > _MOST_MEMORY:
        raise Refusal("the GPU has too little memory left for a graph's own")
    region = best_region(evidence, sources)
    file, first = region.editing.file, region.statements[0]
    sources, count = _with_host_work_after(region)
    editing = Editing(evidence, sources, file.path)
    start = editing.file.statement_at(file.line(first))
    while editing.file.line(start) != file.line(first) or type(start) is not type(first):
        start = editing.file.statement_of(editing.file.parent(start))
    block = list(editing.file.parent(start).body)
    return _with_helper(_in_a_function(editing, block[block.index(start) :][:count]), file.path)


def _with_host_work_after(region: Region) -> tuple[Sources, int]:
    """Readbacks and attributes' new values move below the region. Also gives how many statements it then has."""
    editing, file, last = region.editing, region.editing.file, region.statements[-1]
    count, names = len(region.statements), set[str]()

    def fresh(wanted: str) -> str:
        names.add(
            name := file.free_name(
                *(each for each in (wanted, *(f"{wanted}_{n}" for n in range(2, 99))) if each not in names)
            )
        )
        return name

    for statement in region.put_after:
        part, arrays = only_part(statement), read_back_in(editing, statement)
        target = part.targets[0].target if isinstance(part, cst.Assign) else None
        moved, code = Editing(editing.evidence, editing.sources, file.path), []
        for array in arrays:
            own = (
                isinstance(target, cst.Name)
                and len(arrays) == 1
                and file.parent(file.parent(array)) is getattr(part, "value", None)
            )
            name = (
                file.code(target)
                if own and target
                else fresh(f"{array.value if isinstance(array, cst.Name) else 'value'}_now")
            )
            code.append(f"{name} = {file.code(array)}{'.clone()' * (not isinstance(array, cst.Call))}")
            moved.replace(array, name)
        editing.change(statement, partial(_with_body, editing.statements("; ".join(code))[0].body))
        editing.insert_after(last, file.code(moved.changed(statement).with_changes(leading_lines=())))
    stored = [
        node
        for each in region.statements
        if isinstance(only_part(each), cst.Assign) and each not in region.put_after
        for node in below(each, cst.Attribute)
        if file.is_stored_to(node) and node.attr.value not in ("data", "grad")
    ]
    for path, first in {file.code(node): node for node in reversed(stored)}.items():
        name = fresh(first.attr.value)
        for node in (
            node for each in region.statements if each not in region.put_after for node in below(each, cst.Attribute)
        ):
            if file.code(node) == path:
                if file.line(node) <= file.line(first) and not file.is_stored_to(node):
                    raise Refusal(f"{file.where(node)} carries {path} from one step to the next")
                editing.replace(node, name)
        editing.insert_after(last, f"{path} = {name}")
    return editing.done(), count


def _with_body(body: Any, statement: Any) -> Any:
    return statement.with_changes(body=body)


def _in_a_function(editing: Editing, statements: list[Any]) -> Sources:
    file, flow = editing.file, flow_of(editing.file, statements)
    results = [
        name for name, node in flow.bound.items() if name in flow.needed or _is_read_outside(editing, node, statements)
    ]
    given = [name for name, node in flow.needed.items() if name in flow.bound or _is_new_in_each_step(editing, node)]
    given += [name for name in results if name not in flow.always_bound and name not in given]
    changed = {name.value for name in file.variables_in(*statements) if file.is_changed_here(name)}
    results += [name for name in given if name in changed and name not in results]
    results = results or [name for name in flow.bound if name in flow.always_bound][-1:]
    if unbound := [
        name
        for name in given
        if name not in bound_before(file, statements[0])
        and _is_local(editing, statements[0], flow.needed.get(name) or flow.bound[name])
    ]:
        _bind_first(editing, statements[0], unbound)
    name, arguments = file.free_name("step", "train_step", "graphed_step"), ", ".join(given)
    call = f"{', '.join(results)} = " * bool(results) + f"{name}({arguments})"
    (definition,) = editing.statements(f"{_COMMENT}\n@cuda_graph\ndef {name}({arguments}):\n    pass")
    blank = next(
        (at for at, line in enumerate(statements[0].leading_lines) if line.comment), len(statements[0].leading_lines)
    )
    body = [statements[0].with_changes(leading_lines=statements[0].leading_lines[blank:]), *statements[1:]]
    body += editing.statements(f"return {', '.join(results)}") if results else []
    definition = definition.with_changes(
        leading_lines=[*statements[0].leading_lines[:blank], *definition.leading_lines], body=cst.IndentedBlock(body)
    )
    editing.change(statements[0], lambda _: definition)
    for statement in statements[1:]:
        editing.remove(statement)
    editing.insert_after(statements[0], f"\n{call}")
    package = editing.function_facts(file.function_of(statements[0])).package
    editing.insert_after_imports(f"from {'.' * bool(package)}{_HELPER.stem} import cuda_graph")
    return reduce(Sources.retiring, flow.bound.keys() - results, editing.done())


def _is_read_outside(editing: Editing, name: cst.Name, statements: list[Any]) -> bool:
    """A loop that binds the name itself reads its own."""
    file = editing.file
    for mention in file.mentions(name):
        own_loops = [
            loop
            for loop in file.loops_around(mention)
            if isinstance(loop, cst.For) and not file.is_in(statements[0], loop)
        ]
        rebound = any(each.value == name.value for loop in own_loops for each in file.variables_in(loop.target))
        if file.is_read_here(mention) and not rebound and not any(file.is_in(mention, each) for each in statements):
            return True
    return False


def _is_new_in_each_step(editing: Editing, name: cst.Name) -> bool:
    """Such a tensor is copied into the graph. All else is read where it lies."""
    file, held = editing.file, editing.held(name)
    if held.kind:
        return not held.same
    loops = file.loops_around(name)
    scope = editing.step_loop if editing.step_loop in loops else None
    return any(file.is_bound_here(each) and scope and file.is_in(each, scope) for each in file.mentions(name))


def _is_local(editing: Editing, statement: Any, name: cst.Name) -> bool:
    return editing.file.owner(name) is editing.file.function_of(statement)


def _bind_first(editing: Editing, statement: Any, names: list[str]) -> None:
    """Under other options a branch may not bind them, and an argument must have a value."""
    file, function = editing.file, editing.file.function_of(statement)
    body = function.body.body if function else file.module.body
    first = next(each for each in body if any(name.value in names for name in file.variables_in(each)))
    editing.insert_before(first, f"{' = '.join(names)} = None")


def _with_helper(sources: Sources, path: str) -> Sources:
    helper = str(PurePosixPath(path).with_name(_HELPER.name))
    if sources.exists(helper) and sources.read(helper) != _HELPER.read_bytes():
        raise Refusal(f"there is a {helper} already")
    return sources.with_file(helper, _HELPER.read_bytes())
