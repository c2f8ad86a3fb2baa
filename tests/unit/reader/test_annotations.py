"""Python stacks and PyTorch's operators, as NVTX text in an export."""

import pytest
from support.exports import Export, assert_same_tables, rows, stack_of

import gapline
from nsys_tidy.scrub import scrub

BACKWARD = (1, 2)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    export = Export()
    for domain, name in enumerate(("gapline", "frames", "lines"), 1):
        export.nvtx(name, -9, kind=75, domain=domain)
    for time, domain, text in (
        (100, 1, "attributed step"),
        (101, 2, "C:/main.py:13:<module>\nmain.py:5:Net.forward\n@torch/nn/linear.py:9:Linear.forward"),
        (130, 3, "main.py:6"),
        (140, 3, "-"),
        (140, 2, "-"),
        (200, 1, "end of steps"),
    ):
        export.nvtx(text, time, kind=34, domain=domain)
    export.nvtx("aten::relu, op_id = 1", 0, 20)
    export.nvtx("mine, and = more", 101, 190)
    export.nvtx("aten::linear, seq = 7, op_id = 2, sizes = [[3, 4], []], input_op_ids = [(0,-1), (0,-1)]", 102, 120)
    export.nvtx("aten::addmm, seq = 7, op_id = 3", 104, 118)
    export.nvtx("autograd::engine::evaluate_function: AddmmBackward0, seq = 7, op_id = 4", 150, 170, BACKWARD)
    export.nvtx("aten::mm, op_id = 5", 152, 168, BACKWARD)
    for time in (10, 110, 135):
        export.launch(time, time + 2, time + 4)
    export.launch(160, 162, 164, BACKWARD)
    return export.write(tmp_path_factory.mktemp("annotated") / "trace.sqlite")


def test_a_call_has_its_stack_and_a_line_mark_outranks_it(path):
    trace = gapline.read(path)
    assert trace.calls.location.tolist() == ["", "main.py:5", "main.py:6", ""]
    assert stack_of(trace, trace.calls.frame[1]) == [
        ("main.py", 13, "<module>"),
        ("main.py", 5, "Net.forward"),
        ("torch/nn/linear.py", 9, "Linear.forward"),
    ]
    assert (trace.frames.own.tolist(), trace.stacks.frame.tolist()) == ([True, True, False], [2, -1])
    assert trace.gaps.duration_ns[trace.gaps.location == "main.py:5"].sum() == (112 - 101) + (130 - 114)


def test_operators_nest_and_lead_from_backward_to_forward(path):
    trace = gapline.read(path)
    assert rows(trace.operators, "parent", "forward", "frame", "shapes") == [
        [-1, -1, -1, ""],
        [-1, -1, 2, "[[3, 4], []]"],
        [1, -1, 2, ""],
        [-1, 2, -1, ""],
        [3, 2, -1, ""],
    ]
    assert trace.calls.operator.tolist() == [0, 2, -1, 4]
    assert trace.operators.name[1] == "aten::linear"


def test_only_the_operators_of_attributed_steps_leave_the_ranges(path):
    assert gapline.read(path).ranges.name.tolist() == ["aten::relu, op_id = 1", "mine, and = more"]


def test_scrubbing_keeps_them(path, tmp_path):
    scrub(path, tmp_path / "clean.xz")
    assert_same_tables(gapline.read(tmp_path / "clean.xz"), gapline.read(path))
