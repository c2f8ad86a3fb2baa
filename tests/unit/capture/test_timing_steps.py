"""The timed steps, on a made-up host and GPU whose true step is known."""

from itertools import count
from statistics import mean

import pytest

from gapline.capture.probe.ranks import rank
from gapline.capture.probe.steps import timing
from gapline.capture.probe.steps.rare_work import _joined_by_beat

MS = 1_000_000


class Machine:
    def __init__(self):
        self.now = self.done = 0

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


def test_a_turn_of_slow_steps_leads_in_only_if_the_gpu_lags(monkeypatch):
    assert timed(monkeypatch, lambda m, _: m.host(550), script=timing.time_turn(None)) == (550, 3)
    assert timed(monkeypatch, lambda m, _: (m.host(1), m.launch(550)), script=timing.time_turn(None))[1] == 4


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
