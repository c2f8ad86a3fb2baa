"""A tensor that NumPy converts from a list is the one that PyTorch would have made."""

import pytest
from support.editing import Program
from support.needs import needs

from gapline.edits.model import Refusal

pytestmark = needs("torch")

TITLE = "Convert the list"
EVERY_FORM = """
import numpy, torch
from numpy import array, float16, float32, float64, int32, int64, uint8
rows = numpy.random.default_rng(0).random((3, 4)) * 300
QUICK = [list(rows), tuple(float32(rows)), list(uint8(rows)), rows.tolist(), [list(row) for row in int64(rows)]]
TRAPS = [
    [], [[], []], [[], [1]], [[1, 2], [3]], [rows[0], rows[0, :2]], [rows[0, :0]], 0, torch.Size([0, 2]), (2, 3),
    [torch.ones(1), torch.ones(1)], [torch.tensor(1), torch.tensor(2)], [1.0, torch.tensor(2.0).double()],
    [[1.0], torch.ones(1)], [0.5, torch.tensor(2.0, requires_grad=True)], [1.7, -1.7], [2**53 + 1, 0.5], [1, 2.5],
    [float("nan"), 1e300], [2**40, -1], [300], [2**70], [True, False], [True, 2], [rows[0] > 99], [1j], ["1"],
    [float32(0.1), 0.1], [0.1, float64(0.1)], [int32(1), 2], [float16(1), int64(2049)], [rows.T, rows.T],
    [float32(rows[0]), int64(rows[1])], [[0.1], array([0.1])], [array([0.1], "f4"), [0.1]], [rows[0].astype(">f8")],
    [numpy.uint64(2**62 + 1), -1], [rows[0].astype("u2")], rows, range(3), [1, None],
    [[1, 2.7]], [[1, 2**63]], [[1, True]], [[1, numpy.True_]], [[1], []], [[1, [2]]], [[1, 2], array([3.5, 4])],
]
MAKERS = [
    lambda values: torch.tensor(values),  # host_bound
    lambda values: torch.as_tensor(values),  # host_bound
    lambda values: torch.tensor(values, dtype=torch.float16, device="cpu", requires_grad=True),  # host_bound
    lambda values: torch.tensor(values, dtype=torch.bfloat16),  # host_bound
    lambda values: torch.tensor(values, dtype=float),  # host_bound
    lambda values: torch.Tensor(values),  # host_bound
    lambda values: torch.FloatTensor(values),  # host_bound
    lambda values: torch.LongTensor(values),  # host_bound
    lambda values: torch.IntTensor(values),  # host_bound
    lambda values: torch.ByteTensor(values),  # host_bound
    lambda values: torch.BoolTensor(values),  # host_bound
]
for default in (torch.float32, torch.float64):  # step
    torch.set_default_dtype(default)
    for number, make in enumerate(MAKERS):
        for case, values in enumerate(QUICK + TRAPS):
            try:
                made = make(values)
            except Exception:
                print(number, case, "fails")
                continue
            shared = made.data_ptr() == rows.ctypes.data
            print(number, case, made.dtype, made.shape, made.is_contiguous(), made.requires_grad, made.tolist(), shared)
if quick := globals().get("as_array"):
    assert all(type(quick(each, dtype)) is numpy.ndarray for each in QUICK for dtype in (None, torch.float32))
    assert quick(QUICK[-1], torch.int64).flags.writeable
"""


def test_every_form_gives_the_same_tensor(tmp_path):
    program = Program(tmp_path, EVERY_FORM, observed=False)
    sources = program.edited(TITLE)
    assert sources.text("main.py").count("(as_array(values") == EVERY_FORM.count("# host_bound")
    old, new = (program.printed(each).splitlines() for each in (None, sources))
    assert [pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]] == []


STEPS = """
import torch
import numpy as np
table, size = np.ones((9, 4)), 4
for step in range(12):  # step
    rows = list(table)
    batch = {}  # host_bound
    {}
print(batch.sum())
"""


def test_a_tuple_stays_one_argument(tmp_path):
    program = Program(tmp_path, STEPS.format("torch.tensor((rows, rows))", ""))
    sources = program.edited(TITLE)
    assert program.printed() == program.printed(sources)


def test_a_later_round_uses_the_same_function(tmp_path):
    source = STEPS.format("torch.LongTensor([[1] * 4 for _ in rows])", "other = torch.tensor(rows)")
    once = Program(tmp_path, source).edited(TITLE).text("main.py")
    twice = Program(tmp_path, once.replace("torch.tensor(rows)", "torch.tensor(rows)  # host_bound")).edited(TITLE)
    assert twice.text("main.py").count("as_array") == 3


@pytest.mark.parametrize(
    ("value", "then"),
    [
        ("torch.FloatTensor(size)", ""),
        ("torch.FloatTensor(len(rows), 4)", ""),
        ("torch.FloatTensor(table[:4, 1])", ""),
        ("torch.tensor(np.array(rows))", ""),
        ("torch.tensor([step, 1.0])", ""),
        ("torch.tensor(rows, pin_memory=False)", ""),
        ("torch.FloatTensor(rows)", "step > 9 and batch.resize_(99).zero_()"),
    ],
)
def test_other_calls_are_left_alone(tmp_path, value, then):
    with pytest.raises(Refusal, match="not offered"):
        Program(tmp_path, STEPS.format(value, then)).edited(TITLE)


def test_a_function_that_another_option_scripts_still_can_be(tmp_path):
    source = """
    import os, torch
    def weighed(x, weights: list[float]):
        return x * torch.tensor(weights)  # host_bound
    for step in range(12):  # step
        x = weighed(torch.ones(4), [0.5] * 4)
    if os.environ.get("EXPORT"):
        print(torch.jit.script(weighed)(x, [0.5] * 4))
    """
    with pytest.raises(Refusal, match="not offered"):
        Program(tmp_path, source).edited(TITLE)
