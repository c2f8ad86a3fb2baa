"""Loops from bytecode, and the rule that makes one of them the step."""

import sys
import textwrap
from contextlib import closing
from itertools import count, cycle
from threading import get_ident

import pytest

from gapline.capture.probe import Orders
from gapline.capture.probe.sources import Paths, library_path
from gapline.capture.probe.steps import gpu
from gapline.capture.probe.steps.ahead import loop_lies_ahead
from gapline.capture.probe.steps.finder import Finder, _likely, _SampledFunction
from gapline.capture.probe.steps.hooks import stack_of
from gapline.capture.probe.steps.loops import loops_of
from gapline.capture.probe.steps.resting import RestingWatch
from gapline.capture.probe.steps.tally import LoopTally
from gapline.capture.probe.steps.watch import new_watch

MS = 1e-3


def compiled(source):
    return compile(textwrap.dedent(source).lstrip("\n"), "program.py", "exec")


def events_of(source):
    """In order: the line of each loop as an iteration begins, and minus that line as the loop is left."""
    code, events = compiled(source), []

    def left(loop):
        if next((each for each in reversed(events) if abs(each) == loop.lines[0]), 0) > 0:
            events.append(-loop.lines[0])

    watch = new_watch(lambda loop: events.append(loop.lines[0]), left)
    try:
        for loop in loops_of(code):
            watch.add(loop)
        exec(code, {})
    finally:
        watch.close()
    return events


@pytest.mark.skipif(sys.gettrace() is not None, reason="a debugger or coverage holds the hook")
@pytest.mark.parametrize(
    ("source", "events"),
    [
        ("for a in 'xy':\n    for b in 'xy':\n        pass\n    c = 1", [1, 2, 2, -2, 1, 2, 2, -2, -1]),
        ("for a in 'xy':\n    for b in 'xy':\n        len(b)\nc = 1", [1, 2, 2, -2, 1, 2, 2, -2, -1]),
        ("n = 3\nwhile n:\n    n -= 1\n    if n == 1:\n        continue\n    m = n", [2, 2, 2, -2]),
        ("n = 0\nwhile True:\n    n += 1\n    if n > 1:\n        break\n    m = n\nn = 0", [2, 2, -2]),
        ("for a in 'xy':\n    try:\n        1 / 0\n    except Exception:\n        b = 1", [1, 1, -1]),
        ("try:\n    1 / 0\nexcept Exception:\n    a = 1\nb = 1\nc = 2", []),
        ("for a in 'xy':\n" + "    b = a + a\n" * 200, [1, 1, -1]),
    ],
)
def test_each_iteration_and_each_exit_is_seen_once(source, events):
    assert events_of(source) == events


@pytest.mark.parametrize(
    ("first", "second", "warms_up"),
    [
        ("range(20):\n    step()", "range(n):\n    log(step())", True),
        ("range(args.warmup):\n    step()", "loader:\n    train()", False),
        ("range(20):\n    train()", "range(n):\n    evaluate()", False),
        ("range(100):\n    step()", "range(5):\n    step()", False),
        ("loader:\n    step()", "range(n):\n    step()", False),
    ],
)
def test_a_warm_up_is_told_from_a_first_phase(first, second, warms_up):
    assert [loop.warms_up for loop in loops_of(compiled(f"for _ in {first}\nfor _ in {second}"))] == [warms_up, False]


def first_to_qualify(inner_count, inner_s, rest_s, *, inner_trains=False, outer_trains=False, first_s=0.0):
    """Plays an outer loop with an inner one in it, and gives which qualified, after how many of its iterations."""
    outer, inner, now = LoopTally("outer"), LoopTally("inner"), 0.0
    for _ in range(1000):
        for tally in (outer, *[inner] * inner_count):
            tally.began(now)
            if tally.evidence():
                return tally.line, tally.iterations
            if tally is inner:
                now += inner_s + (first_s if inner.iterations == 1 else 0)
                inner.run.trained += inner_trains
                outer.run.trained += inner_trains
        inner.run.ended = True
        outer.run.trained += outer_trains
        now += rest_s
    return None


@pytest.mark.parametrize(
    ("arguments", "options", "expected"),
    [
        pytest.param((64, 19 * MS, 30 * MS), {}, ("inner", 15), id="tokens in requests"),
        pytest.param((16, 5 * MS, 8 * MS), {}, ("inner", 17), id="tokens in short requests"),
        pytest.param((8, 0.5 * MS, MS), {"inner_trains": True}, ("inner", 5), id="batches in tiny epochs"),
        pytest.param((40, 2.0, 5.0), {}, ("inner", 5), id="slow batches"),
        pytest.param((2, 5 * MS, 0), {"inner_trains": True}, ("outer", 5), id="two optimizers"),
        pytest.param((100, 0.06 * MS, 0), {}, ("outer", 43), id="cells"),
        pytest.param((100, 0.06 * MS, 0), {"first_s": 9.0}, ("outer", 43), id="cells after compilation"),
        pytest.param((16, 1.5 * MS, MS), {}, ("outer", 11), id="clusters"),
        pytest.param((4, 4 * MS, 0), {}, ("outer", 17), id="stages"),
        pytest.param((20, 3 * MS, 50 * MS), {}, ("outer", 10), id="parameters"),
    ],
)
def test_the_step_is_the_innermost_loop_that_fills_the_time(arguments, options, expected):
    found = first_to_qualify(*arguments, **options)
    assert found[0] == expected[0]
    assert found[1] == pytest.approx(expected[1], abs=1)


def test_an_unlikely_loop_must_run_for_its_patience():
    tally, now = LoopTally("layers", patience_s=10), count(step=0.05)
    while not tally.evidence():
        tally.began(next(now))
    assert tally.iterations == pytest.approx(10 / 0.05, abs=3)


def seconds_until_taken(finder, tally, iterations_s, run_length=None, *, trains_between=False):
    """None if that is more than 12."""
    now = 0.0
    for seconds in cycle(iterations_s):
        tally.began(now)
        if tally.iterations % 100 == 99 and finder._qualifies(None, tally):
            return now
        if run_length and tally.iterations % run_length == 0:
            tally.run.ended = True
            if trains_between:
                tally.trained()
        if (now := now + seconds) > 12:
            break
    return None


@pytest.mark.parametrize(
    ("iterations_us", "leads_on", "taken_s"),
    [([14] * 9 + [400], True, 10), ([30], True, 3), ([30], False, 0.25), ([160], True, 0.25)],
)
def test_a_loop_that_may_fill_an_array_is_given_time_to_end(tmp_path, iterations_us, leads_on, taken_s):
    finder, tally = Finder(Orders(str(tmp_path), gpu=False), Paths(tmp_path)), LoopTally("a.py:1", leads_on=leads_on)
    assert seconds_until_taken(finder, tally, [us / 1e6 for us in iterations_us]) == pytest.approx(taken_s, abs=0.02)


@pytest.mark.parametrize(("trains_between", "taken_s"), [(False, pytest.approx(8, abs=0.5)), (True, None)])
def test_short_runs_add_up_unless_they_are_parts_of_a_training_step(tmp_path, trains_between, taken_s):
    finder = Finder(Orders(str(tmp_path), gpu=False), Paths(tmp_path))
    finder._optimizer_exists = lambda: True
    assert seconds_until_taken(finder, LoopTally("a.py:1"), [1.5 * MS], 400, trains_between=trains_between) == taken_s


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("print([n for n in 'ab'])", False),
        ("textwrap.dedent('')", False),
        ("for _ in '':\n    pass", True),
        ("main()", True),
        ("Solver().solve()", True),
    ],
)
def test_a_later_loop_is_seen_in_callers_and_in_what_they_call(tmp_path, rest, expected):
    source = """
    class Solver:
        def solve(self):
            for _ in '':
                pass
    def main():
        Solver().solve()
    def prepare():
        for _ in 'a':
            look()
    prepare()
    """

    def look():
        frame = sys._getframe(1)
        seen.append(loop_lies_ahead(loops_of(frame.f_code)[0], stack_of(frame), Paths(tmp_path)))

    (path := tmp_path / "main.py").write_text(textwrap.dedent(source) + rest)
    seen = []
    exec(compile(path.read_text(), path, "exec"), {"look": look, "textwrap": textwrap})
    assert seen == [expected]


def test_work_that_was_queued_before_a_loop_is_not_its_own(tmp_path):
    finder = Finder(Orders(str(tmp_path)), Paths(tmp_path))
    finder._worked = [0.5, 1.01, 1.02, 1.2]
    assert not finder._worked_through(1, 2, parts=3)
    finder._worked += [1.5, 1.9]
    assert finder._worked_through(1, 2, parts=3)


@pytest.mark.parametrize(
    ("callers", "patience_s"),
    [
        ([], [0]),
        (["lightning.pytorch.trainer:fit"], [0]),
        (["torch.nn.modules.module:_call_impl"], [10]),
        (["torch._dynamo.convert_frame:__call__"], []),
        (["torch.utils.data.dataloader:__next__"], []),
        (["transformers.modeling_utils:from_pretrained"], []),
        (["importlib._bootstrap:_load_unlocked"], []),
        (["triton_client:infer"], [0]),
    ],
)
def test_what_a_loop_is_called_from_decides_its_chances(callers, patience_s):
    stack = [(_SampledFunction(compiled("pass"), "@library.py", name), 1) for name in callers]
    stack.append((_SampledFunction(compiled("for _ in x:\n    y()"), "@other.py", "other:run"), 2))
    assert [patience for _, _, patience in _likely(stack, 0)] == patience_s


@pytest.mark.parametrize(
    ("filename", "module", "path"),
    [
        ("/home/me/env/site-packages/torch/nn/module.py", "torch.nn.module", "torch/nn/module.py"),
        ("/home/me/src/torch/__init__.py", "torch", "torch/__init__.py"),
        ("/tmp/torchinductor_me/ab/cab.py", "torch._inductor.runtime.compile_tasks.cab", "cab.py"),
        ("/home/me/bin/torchrun", "__main__", "torchrun"),
        ("<eval_with_key>.3 from /home/me/model.py:3 in forward", "None", "<eval_with_key>"),
        ("<made from /home/me/model.py>", "None", "<generated>"),
    ],
)
def test_a_librarys_path_says_nothing_of_the_machine(filename, module, path):
    assert library_path(filename, module) == path


@pytest.mark.skipif(sys.version_info >= (3, 12) or sys.gettrace() is not None, reason="for Python 3.11's own hook")
def test_the_hook_rests_inside_a_call_and_misses_no_step_whose_frame_is_kept():
    source = """
    def quick():
        hooked.append(sys.gettrace() is not None)
    def leaves_its_frame():
        kept.append(sys._getframe())
    for _ in range(6):
        quick()
        leaves_its_frame()
    """
    code, steps, scope = compiled(source), [], {"sys": sys, "hooked": [], "kept": []}
    with closing(RestingWatch(loops_of(code)[0], get_ident(), steps.append, lambda _: None)):
        exec(code, scope)
    assert (len(steps), scope["hooked"]) == (6, [True] + [False] * 5)
    assert sys.gettrace() is None


@pytest.mark.parametrize(("module", "is_the_driver"), [("numba.cuda.cudadrv.driver", True), ("numba.core", False)])
def test_a_thread_in_a_call_of_numbas_driver_shows_that_the_gpu_is_in_use(monkeypatch, module, is_the_driver):
    frame = eval("sys._getframe()", {"__name__": module, "sys": sys})
    monkeypatch.setattr(sys, "_current_frames", lambda: {1: frame})
    assert gpu.is_calling_the_driver() is is_the_driver
