"""Two real runs on an H200, before and after one edit in a Numba kernel and one in a RawKernel."""

from support.command import run_gapline
from support.exports import TRACES

BEFORE, AFTER = (TRACES / f"kernel-edits/{side}/trace.sqlite.xz" for side in ("before", "after"))


def test_each_edit_is_an_entry_that_says_what_changed_at_its_line(capsys):
    done = run_gapline(capsys, "diff", BEFORE, AFTER)
    _, first, second = done.out.split("### ")
    assert done.code == 1 and done.out.startswith("## 2 regressions")
    assert first.startswith("1. The kernel `relax` takes longer, at `waves.py:23`") and "registers 16 → 20" in first
    assert "float64: 0 → 105 million a launch, most at `waves.py:23`: `value = float32(value * 0.3 + 0.25)`" in first
    assert "Fix: Numba takes a Python float" in first
    assert second.startswith("2. The kernel `transpose_sum` takes longer, at `waves.py:12`")
    assert "Sectors of global memory: 6.29 million → 21.0 million a launch, most at `waves.py:12`" in second


def test_undoing_them_is_explained_too(capsys):
    done = run_gapline(capsys, "diff", AFTER, BEFORE)
    assert done.code == 0 and "Instructions in float64: 105 million → 0 a launch" in done.out
