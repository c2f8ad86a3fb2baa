"""Combines the atomic updates of a block or a warp, so that each address gets one from it."""

import re
from collections.abc import Iterator
from functools import partial

from gapline.edits.model import Edit, Grade, Refusal
from gapline.kernels.editing.bodies import Body, Statement, body_at, closing, split_arguments
from gapline.kernels.editing.files import Draft, edit
from gapline.kernels.editing.numbers import type_name
from gapline.kernels.editing.reductions import Atomic, CppReductions, PythonReductions
from gapline.kernels.mistakes import Mistake
from gapline.store.kernels import Kernel

_CALL = r"((?:\w+\.)*atomic\.?)(?i:(add|min|max))\s*\("
_MOST_BINS_BYTES = 16 << 10  # with more, few blocks would fit a multiprocessor
_WHY = "Atomics on one address take turns, so a {} combines its own first."


def reduce_first(mistake: Mistake) -> Iterator[Edit]:
    """Within the block, which gains most. Within the warp is the second choice, as it asks less of the kernel."""
    where, ways = mistake.locations[0], {"block": _in_the_block, "warp": _in_the_warp}
    for group in (
        ("block", "warp")[: 1 + (mistake.form == "threads")] if mistake.kernel.language in ("numba", "cuda") else ()
    ):
        title = f"Combine a {group}'s updates before the atomic"
        yield from edit(title, where, Grade.ROUNDING, partial(ways[group], mistake=mistake))


def _atomics(draft: Draft, mistake: Mistake) -> tuple[Body, dict[Statement, Atomic], PythonReductions | CppReductions]:
    body, lines = (
        body_at(draft, mistake.kernel, mistake.kernel.defined),
        [draft.at(each)[1] for each in mistake.locations],
    )
    statements = [way[-1] for line in lines for way in body.ways_to(line) if re.match(_CALL, body.text(way[-1]))]
    if not statements:
        raise Refusal("the old value that its atomic returns may be used, or the atomic is in another function")
    if body.function and not body.find(r"(?<![\w.])cuda\.atomic"):
        raise Refusal("it does not know Numba's module as `cuda`")
    atomics = {statement: _atomic(body, mistake.kernel, statement) for statement in statements}
    return body, atomics, (PythonReductions if body.function else CppReductions)(body.new_name)


def _in_the_warp(draft: Draft, mistake: Mistake) -> None:
    """Where it stands. A warp that is not all there, or not at one address, takes the old way."""
    body, atomics, reductions = _atomics(draft, mistake)
    if body.find(r"\b(?:whole_warp|own_bins)\b"):
        raise Refusal("another edit has combined them")
    for statement, atomic in atomics.items():
        if _has_several_indices(atomic):
            raise Refusal("its atomic has several indices")
        body.put_instead(statement, [body.comment(_WHY.format("warp")), *reductions.in_the_warp(atomic)])


def _in_the_block(draft: Draft, mistake: Mistake) -> None:
    body, atomics, reductions = _atomics(draft, mistake)
    for array in {atomic.array for atomic in atomics.values()}:
        uses = body.find(rf"(?<![\w.]){array}\b(?!\.(?:shape|size)\b)")
        if len(uses) > sum(atomic.array == array for atomic in atomics.values()):
            raise Refusal(f"it also uses {array} in other ways")
    tests, first, last = _early_returns(body), [body.comment(_WHY.format("block")), reductions.place], list[str]()
    for statement, atomic in atomics.items():
        is_one = _is_the_same_for_all(body, atomic.subscript)
        start, instead, end = (
            reductions.one_value(atomic) if is_one else reductions.bins(atomic, _bins(mistake, atomic))
        )
        deeper = "\t" * sum(test.end <= statement.start for test in tests)
        body.put_instead(statement, [instead[0], *(deeper + line for line in instead[1:])])
        first, last = first + start, last + end
    body.put_before(body.root.children[0], [*first, reductions.barrier])
    closers = _turn_round(body, tests, list(atomics))
    body.put_after(body.root.children[-1], [*closers, *last])


def _has_several_indices(atomic: Atomic) -> bool:
    return bool(re.fullmatch(r"\(.*,.*\)", atomic.subscript))


def _atomic(body: Body, kernel: Kernel, statement: Statement) -> Atomic:
    found = re.compile(_CALL).match(body.code, statement.start)
    assert found
    *target, value = split_arguments(body.code, found.end() - 1)
    element = re.fullmatch(r"&\s*(\w+)\s*\[(.*)\]|(\w+)(?:\s*\+\s*(.*))?", target[0]) if target else None
    if not element or body.code[closing(body.code, found.end() - 1) : statement.end].strip("; "):
        raise Refusal("its atomic is not on a plain element of an argument")
    array, index = element[1] or element[3], target[1] if body.function else element[2] or element[4] or "0"
    kind = kernel.arguments.get(array, "").removesuffix("[]") if body.function else body.element_type(array)
    if not kind:
        raise Refusal(f"the type of {array} is not plain")
    return Atomic(
        found[1] + found[2],
        found[2].lower(),
        array,
        index,
        value,
        type_name(body.file, kind) if body.function else kind,
    )


def _is_the_same_for_all(body: Body, index: str) -> bool:
    """It has only numbers, the block's index, and parameters that keep their values."""
    names = re.findall(r"(?<![\w.])[A-Za-z_]\w*", re.sub(r"(?:cuda\.)?blockIdx\.[xyz]", "", index))
    return all(
        re.search(rf"\b{name}\b", body.signature) and not body.find(rf"\b{name}\s*(?:\S?=[^=]|\+\+|--)")
        for name in names
    )


def _bins(mistake: Mistake, atomic: Atomic) -> int:
    access = next((each for each in mistake.accesses if each.array == atomic.array), mistake.accesses[0])
    are_few = mistake.form == "bins" and 0 < access.array_bytes <= _MOST_BINS_BYTES
    if not are_few or atomic.operation != "add" or _has_several_indices(atomic):
        raise Refusal("its addresses differ among a block's threads, and are not a few bins in a row")
    return access.array_bytes // access.width


def _early_returns(body: Body) -> list[Statement]:
    def only_returns(test: Statement) -> bool:
        return test.kind == "branch" and [body.text(each).strip("{}; \t\r\n") for each in test.children] == ["return"]

    tests = list(filter(only_returns, body.root.children))
    if len(body.find(r"\breturn\b")) > len(tests) or (tests and body.find("syncthreads")):
        raise Refusal("some of its threads may return early, and so miss a barrier")
    return tests


def _turn_round(body: Body, tests: list[Statement], atomics: list[Statement]) -> list[str]:
    """All threads must reach the barriers, so `if (past the end) return` becomes an `if` around the rest."""
    for test in tests:
        head = body.file.text[body.code.index(test.head, test.start) :][: len(test.head)]
        body.file.replace(
            test.start, test.end, f"if not ({head}):" if body.function else body.braced(f"if (!({head})) {{")
        )
        step = body.lines(["\t"], test.start)
        for line in range(body.file.line_at(test.end) + 1, body.file.line_at(body.root.children[-1].end) + 1):
            start = body.file.start_of_line(line)
            if body.file.text[start : body.file.end_of_line(start)].strip() and not any(
                each.start < start < each.end for each in atomics
            ):
                body.file.insert(start, step)
    return [] if body.function else ["}"] * len(tests)
