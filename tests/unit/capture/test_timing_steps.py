"""The timed steps, on a made-up host and GPU whose true step is known."""

from contextlib import suppress
from itertools import count
from statistics import mean

import pytest

from gapline.capture.probe.ranks import rank
from gapline.capture.probe.steps import timing, turn
from gapline.capture.probe.steps.rare_work import _joined_by_beat
from gapline.capture.step_times import TimedTurns, is_steady, step_times

MS = 1_000_000


class Machine:
    def __init__(self):
        self.now = self.done = self.woke = 0

    def host(self, ms):
        self.now += ms * MS

    def launch(self, ms):
        self.done = max(self.now, self.done) + ms * MS

    def wait(self):
        self.now = max(self.now, self.done)


def timed(monkeypatch, step, run_length=None, script=None):
    """The mean step in ms, and how many steps that took."""
    machine = Machine()
    monkeypatch.setattr(timing, "perf_counter_ns", lambda: machine.now)
    monkeypatch.setattr(timing.gpu, "wait", machine.wait)
    next(script := script or timing.time_steps())
    try:
        for number in count(1):
            step(machine, number)
            if run_length and number % run_length == 0:
                script.send(False)
                machine.host(900)
            script.send(True)
    except StopIteration as end:
        return mean(end.value.step_ns) / MS, number


STEPS = {
    "host-bound, with the GPU's work hidden behind the next batch": (lambda m, _: (m.host(15), m.launch(12)), 15),
    "GPU-bound, with the host far ahead": (lambda m, _: (m.host(0.1), m.launch(40)), 40),
    "a readback in the middle": (lambda m, _: (m.launch(4), m.wait(), m.host(1), m.launch(8)), 13),
    "quick and slow in turn": (lambda m, number: m.host(200 if number % 2 else 80), 140),
    "still warming up": (lambda m, number: m.host(90 if number < 10 else 30), 30),
    "one compilation": (lambda m, number: m.host(8000 if number == 4 else 9), 9),
    "very slow": (lambda m, _: m.host(4000), 4000),
}


@pytest.mark.parametrize(("step", "true_ms"), STEPS.values(), ids=STEPS)
def test_the_true_step_is_found(monkeypatch, step, true_ms):
    assert timed(monkeypatch, step)[0] == pytest.approx(true_ms, rel=0.01)


@pytest.mark.parametrize("run_length", [5, 64])
def test_the_time_between_runs_is_left_out(monkeypatch, run_length):
    assert timed(monkeypatch, lambda machine, _: machine.host(3), run_length)[0] == pytest.approx(3)


@pytest.mark.parametrize(("step_ms", "most_steps"), [(1.4, 110), (19, 25), (140, 17), (550, 7), (4000, 4)])
def test_a_short_program_has_steps_enough(monkeypatch, step_ms, most_steps):
    assert timed(monkeypatch, lambda machine, _: machine.host(step_ms))[1] <= most_steps


def in_turns(monkeypatch, step, run_length=None):
    """A run's three turns and any that a stall adds, and nothing of the program between them."""
    machine, blocks = Machine(), []
    monkeypatch.setattr(turn, "perf_counter_ns", lambda: machine.now)
    monkeypatch.setattr(turn.gpu, "wait", machine.wait)
    turns, numbers = turn.Turns((), blocks.append), count(4)
    for done in range(15):
        if done >= 3 and not TimedTurns(blocks).may_have_stalled_once:
            break
        machine.woke = machine.now
        next(script := turns.take())
        with suppress(StopIteration):
            for number in numbers:
                step(machine, number)
                if run_length and number % run_length == 0:
                    script.send(False)
                script.send(True)
    return TimedTurns(blocks)


def compared(monkeypatch, *steps, run_length=None):
    return [ns / MS for (ns,) in step_times([[in_turns(monkeypatch, step, run_length)] for step in steps])]


def with_stall(step_ms, stall_ms, every):
    return lambda machine, number: machine.host(step_ms + stall_ms * (number % every == 0))


@pytest.mark.parametrize(("step", "true_ms"), STEPS.values(), ids=STEPS)
def test_the_true_step_is_found_in_turns(monkeypatch, step, true_ms):
    assert compared(monkeypatch, step) == pytest.approx([true_ms], rel=0.01)


def test_a_turn_of_slow_steps_leads_in_only_if_the_gpu_lags(monkeypatch):
    assert in_turns(monkeypatch, lambda m, _: m.host(550)).steps == 3 * 3
    assert in_turns(monkeypatch, lambda m, _: (m.host(1), m.launch(550))).steps == 3 * 4


@pytest.mark.parametrize(("step_ms", "cold_ms"), [(0.2, 25), (4, 100), (12, 30)])
def test_the_slow_steps_after_standing_still_do_not_count(monkeypatch, step_ms, cold_ms):
    def step(machine, _):
        machine.host(step_ms * (2 if machine.now - machine.woke < cold_ms * MS else 1))

    assert compared(monkeypatch, step) == pytest.approx([step_ms], rel=0.01)


@pytest.mark.parametrize("every", [110, 200, 300])
def test_an_evaluation_that_only_the_quick_version_comes_to_is_not_held_against_it(monkeypatch, every):
    assert compared(monkeypatch, with_stall(20, 2000, every), with_stall(1, 2000, every)) == pytest.approx([20, 1])


@pytest.mark.parametrize("at", [13, 20, 30, 45])
def test_a_compilation_for_the_first_epochs_last_batch_is_no_part_of_a_step(monkeypatch, at):
    def once(step_ms):
        return lambda machine, number: machine.host(step_ms + 5000 * (number == at))

    assert compared(monkeypatch, once(25), once(2)) == pytest.approx([25, 2], rel=0.01)


@pytest.mark.parametrize("every", [5, 13, 25, 40])
def test_an_edit_that_moves_time_to_the_start_of_short_epochs_is_slower(monkeypatch, every):
    before, after = compared(monkeypatch, with_stall(10, 0, 1), with_stall(2, 20 * every, every), run_length=every)
    assert (before, after) == (10, pytest.approx(22, rel=0.35))


@pytest.mark.parametrize("every", [10, 25, 50])
def test_a_readback_that_waits_for_many_steps_is_no_stall(monkeypatch, every):
    def step(machine, number):
        machine.host(0.01), machine.launch(2 + 0.0001 * number)
        if number % every == 0:
            machine.wait()

    assert compared(monkeypatch, step) == pytest.approx([2.02], rel=0.02)


def test_a_disturbance_that_hits_all_runs_alike_makes_a_timing_unsteady(monkeypatch):
    assert not is_steady([in_turns(monkeypatch, lambda m, number: m.host(30 if number > 70 else 10))])
    assert is_steady([in_turns(monkeypatch, lambda m, number: m.host(30 if number < 5 else 10))])


@pytest.mark.parametrize("phase", [1, 40, 99])
@pytest.mark.parametrize(
    ("usual", "rare", "true_ms", "with_all_ms"),
    [
        pytest.param(lambda m: m.host(0.3), lambda m: m.host(9), 0.39, 0.39, id="brief work is in the step"),
        pytest.param(lambda m: m.host(0.09), lambda m: m.host(333), 0.09, 3.42, id="long work is told of apart"),
        pytest.param(lambda m: (m.host(0.01), m.launch(0.45)), Machine.wait, 0.45, 0.45, id="a wait adds nothing"),
    ],
)
def test_work_in_every_hundredth_step_counts_once(monkeypatch, phase, usual, rare, true_ms, with_all_ms):
    def step(machine, number):
        usual(machine)
        if number % 100 == phase:
            rare(machine)

    for script, ms in (
        (timing.time_steps({100}, usual_only=True), true_ms),
        (timing.time_steps({100}), with_all_ms),
    ):
        assert timed(monkeypatch, step, script=script)[0] == pytest.approx(ms, rel=0.01)


def test_a_loaders_bursts_are_no_rare_work(monkeypatch):
    script = timing.time_steps({100}, usual_only=True)
    step_ms, _ = timed(monkeypatch, lambda m, number: m.host(0.1 if number % 20 else 38.1), script=script)
    assert step_ms == pytest.approx(2, rel=0.01)


def test_a_long_step_with_no_line_of_its_own_joins_the_work_whose_beat_it_keeps():
    by_line = {("main", "draw"): [(7, 1), (107, 1), (307, 1)], ("main",): [(207, 2), (250, 3)]}
    assert _joined_by_beat(by_line, 2) == [[(7, 1), (107, 1), (307, 1), (207, 2)], [(250, 3)]]


def test_a_program_that_never_settles_is_timed_all_the_same(monkeypatch):
    assert timed(monkeypatch, lambda machine, number: machine.host(30 * 1.1**number))[1] < 60


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "RANK": "5", "WORLD_SIZE": "8"}, (5, 8)),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, (3, 4)),
        ({"SLURM_PROCID": "1", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}, (1, 2)),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "2", "SLURM_JOB_ID": "7"}, None),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "7", "SLURM_STEP_ID": "4294967290"}, None),
        ({"RANK": "captain", "WORLD_SIZE": "2"}, None),
    ],
)
def test_the_rank_is_that_of_the_innermost_launcher(monkeypatch, variables, expected):
    monkeypatch.setattr("os.environ", variables)
    assert rank() == expected
