"""Which edit is behind a change, and which changes are one entry."""

from dataclasses import replace

import pytest

from gapline.app.review import Review
from gapline.base.verdict import Change, Verdict
from gapline.compare.causes import with_causes
from gapline.compare.code_changes import CodeChanges
from gapline.compare.kernel_code import code_changes
from gapline.compare.result import Comparison, Diff, Reason
from gapline.store.kernels import Access, Kernel, KernelLine

SCRIPT = """\
BLOCK = 256
OTHER = 1

@cuda.jit
def blur(x):
    x[0] = 0.5

def step(x):
    y = x
    blur[64, BLOCK](y)
    return y
"""
CUDA = """\
template <typename T>
__global__ void __launch_bounds__(256) sharpen(T* x)
{
    x[0] = 1;
}
int unrelated = 1;
"""
UNRELATED = {"OTHER = 1": "OTHER = 2", "unrelated = 1": "unrelated = 2"}


def code_with(edits):
    before = now = {"main.py": SCRIPT, "../k.cu": CUDA}
    for old, new in edits.items():
        now = {name: text.replace(old, new) for name, text in now.items()}
    return CodeChanges(
        "workloads", *({name: text.splitlines() for name, text in side.items()} for side in (now, before))
    )


@pytest.mark.parametrize(
    ("edit", "location", "kernel", "found"),
    [
        ({"[64, ": "[128, "}, "main.py:10", "blur", "workloads/main.py:10"),
        ({"= 0.5": "= 0.25"}, "main.py:10", "blur", "workloads/main.py:6"),
        ({"BLOCK = 256": "BLOCK = 200"}, "main.py:10", "blur", "workloads/main.py:1"),
        ({"    y = x\n": "    y = x\n    x.sort()\n"}, "main.py:12", "", "workloads/main.py:10"),
        ({"x[0] = 1;": "x[1] = 1;"}, "", "sharpen<float>", "k.cu:4"),
    ],
)
def test_a_cause_is_placed_at_the_edit_behind_it(edit, location, kernel, found):
    passage = code_with(edit | UNRELATED).passage_for(location, kernel)
    assert f"{passage.path}:{passage.line}" == found and passage.before is not None


def test_an_unrelated_edit_or_a_comment_is_not_blamed():
    passage = code_with(UNRELATED | {"y = x\n": "y = x\n    # Blur.\n"}).passage_for("main.py:11", "blur")
    assert (passage.line, passage.before) == (11, None)


def kernel(name, location="", cost=100.0):
    return Reason("kernel", name, 10, 20, location, {"change": Change(1, 0.9, 1.1)._asdict(), "launch": {}}, cost)


def wait(location):
    return Reason("finding", "sync_in_loop", 0, 9, location, {"range": "", "saving_ns": [None, 200]}, 200)


def slower(name, *reasons, change=0.3):
    times = 1000, 1000 * (1 + change)
    return Comparison("app", name, "", Verdict.SLOWER, True, *times, Change(change, -0.5, 9), "host", False, [*reasons])


def explained(code, *comparisons):
    return with_causes(Diff("a", "b", "recordings", 0.03, [], [*comparisons], [], [], []), lambda _: code)


def test_two_edits_are_two_entries_however_many_ranges_show_them():
    result = explained(
        code_with({"= 0.5": "= 0.25", "    return y": "    return y.get()"}),
        slower("command", change=5.1),
        slower("", wait("main.py:11"), kernel("blur", "main.py:10")),
        slower("epoch", wait("main.py:11"), kernel("blur", "main.py:10")),
        slower("forward", kernel("blur")),
        slower("logging", wait("main.py:11"), change=-0.088),
    )
    assert [(cause.passage.line, sorted(cause.comparisons)) for cause in result.causes] == [
        (11, [0, 1, 2, 4]),
        (6, [1, 2, 3]),
    ]
    said = Review(result).markdown()
    assert said.startswith("## 2 regressions\n") and "−8.8%" not in said and "| within noise |" in said


def test_kernels_that_no_edit_tells_apart_are_one_entry():
    result = explained(CodeChanges(), slower("", kernel("a", "x.py:1"), kernel("b", "x.py:2"), wait("x.py:3")))
    assert [[reason.name for reason in cause.reasons] for cause in result.causes] == [["a", "b"], ["sync_in_loop"]]


RESHAPED = Reason("kernel", "blur", 10, 10.1, "", {"change": Change(0.01, -1, 1)._asdict(), "launch": {"block": "12"}})


@pytest.mark.parametrize(
    ("verdict", "change", "reasons", "title"),
    [
        ("inconclusive", Change(0.5, 0.2, 0.9), [], "Inconclusive: A longer time"),
        ("inconclusive", None, [wait("main.py:11")], "No verdict on time: A wait in a loop"),
        ("same", Change(0, -0.1, 0.1), [wait("main.py:11")], "Too small to count: A wait in a loop"),
        ("same", Change(0, -0.1, 0.1), [RESHAPED], "Too small to count: The kernel blur has another block"),
        ("same", Change(0, -1, 1), [Reason("work", "", 5, 5, "", {"kernels": {}})], "Too small to count: Other work"),
        ("slower", Change(0.5, 0.2, 0.9), [kernel("blur")], "Not in the best configuration, which is faster: The"),
        ("faster", Change(-0.5, -0.6, -0.4), [], "Faster: A shorter time"),
    ],
)
def test_a_change_that_is_no_regression_is_titled_with_the_reason_why(verdict, change, reasons, title):
    one = slower("step", *reasons, change=change.estimate if change else 0)
    one = replace(one, verdict=Verdict(verdict), regression=False, change=change)
    review = Review(explained(code_with({"= 0.5": "= 0.25"}), one))
    assert f"### {title}" in review.markdown().replace("`", "")
    assert f"title={title.replace(':', '%3A').replace(',', '%2C')}" in review.annotations()


def compiled(first_line, *lines, accesses=()):
    numbered = (KernelLine(f"k.py:{at}", text, **amounts) for at, (text, amounts) in enumerate(lines, first_line))
    shape = {"grid": (1, 1, 1), "block": (1, 1, 1), "registers": 8, "shared_bytes": 0}
    return Kernel(full_name="k", language="numba", lines=tuple(numbered), accesses=accesses, **shape)


def test_a_change_in_a_kernels_code_is_placed_at_its_line_though_lines_moved():
    load = Access("k.py:1", "load", "global", requests=10, sectors=40)
    base = compiled(1, ("a = x[i]", {"instructions": 900}), ("b = a * half", {"instructions": 100}), accesses=(load,))
    head = compiled(
        5,
        ("a = x[i]", {"instructions": 900}),
        ("b = a * 0.5", {"instructions": 400, "float64": 100}),
        accesses=(Access("k.py:5", "load", "global", requests=10, sectors=41),),
    )
    found = code_changes(base, head, 1)
    assert [(one["amount"], one["base"], one["head"], one["location"]) for one in found] == [
        ("float64", 0, 100, "k.py:6"),
        ("instructions", 1000, 1300, "k.py:6"),
    ]
    assert code_changes(base, head, -1) == []
    reason = kernel("k", "k.py:30")
    said = Review(
        explained(CodeChanges(), slower("", replace(reason, details=reason.details | {"code": found})))
    ).markdown()
    assert "takes longer, at `k.py:6`" in said and "float64: 0 → 100 a launch, most at `k.py:6`: `b = a * 0.5`" in said
