"""Finding the step, and what is no steady step, in made-up programs with no NVTX."""

import random

import pytest
from support.machine import run

import gapline
from gapline.analysis.phases import phases
from gapline.trace import notes

MS = 1_000_000


def layers(machine, count=6, us=30, prefix=""):
    for _ in range(count):
        for name in ("norm", "product", "activation"):
            machine.launch(us, name=prefix + name)


def batch(machine, us=30, host_us=400):
    machine.host(host_us)
    machine.launch(us, name="embed")
    layers(machine, us=us)
    machine.launch(us, name="loss")
    machine.copy(4, False, pinned=False)


def steps_of(program, folder):
    steps = run(program).export.read(folder).steps
    return [(len(own), int(own["calls"].median())) for _, own in steps.groupby("loop")]


def test_the_step_is_the_loop_around_the_layers(tmp_path):
    assert steps_of(lambda machine: [batch(machine) for _ in range(12)], tmp_path) == [(12, 21)]


def test_two_equal_steps_are_a_loop(tmp_path):
    assert steps_of(lambda machine: [batch(machine) for _ in range(2)], tmp_path) == [(2, 21)]


def test_training_and_evaluation_in_epochs_are_two_loops_of_batches(tmp_path):
    def epochs(machine):
        for _ in range(4):
            machine.launch(10, name="shuffle")
            for _ in range(10):
                batch(machine, us=2000)
            for _ in range(5):
                layers(machine, 3, 1000, "eval_")
                machine.copy(4, False, pinned=False)

    assert steps_of(epochs, tmp_path) == [(40, 21), (20, 10)]


@pytest.mark.parametrize(("names", "loops"), [(2, [(150, 21)] * 2), (60, [(300, 21)])], ids=["phases", "files"])
def test_ranges_part_a_loop_only_if_they_have_few_names(tmp_path, names, loops):
    def serving(machine):
        for number in range(names):
            with machine.range("a" * (number + 1)):
                for _ in range(300 // names):
                    batch(machine)

    assert steps_of(serving, tmp_path) == loops


def test_steps_that_vary_with_their_data_are_one_loop(tmp_path):
    def varying(machine):
        rng = random.Random(0)
        for _ in range(30):
            batch(machine)
            for _ in range(rng.randrange(3)):
                machine.launch(5, name=f"tile{rng.randrange(4)}")

    ((count, _),) = steps_of(varying, tmp_path)
    assert count >= 29


@pytest.mark.parametrize("steps", [100, 2000], ids=["all simulated", "a sample"])
def test_work_that_comes_every_so_often_is_in_the_mean_step(tmp_path, steps):
    def saving_now_and_then(machine):
        for step in range(steps):
            machine.copy(400_000, True)
            layers(machine, 4, 50)
            machine.launch(50, name="update")
            if step % 20 == 7:
                machine.copy(40_000_000, False, pinned=False)

    diagnosis = gapline.diagnose(run(saving_now_and_then).export.read(tmp_path), pinned_bytes_per_s=20e9)
    (finding,) = diagnosis.findings.to_dict("records")
    assert (finding["pattern"], finding["count"]) == ("pageable_copy", pytest.approx(steps / 20, abs=1))
    assert finding["step_saving_ns"] == pytest.approx((10 - 2) * MS / 20, rel=0.1)


def interrupted(machine):
    machine.launch(10, name="init")
    machine.host(900_000)
    machine.malloc(100_000, "cuModuleLoadData")
    for step in range(30):
        batch(machine, host_us={0: 400, 1: 50_000, 17: 300_000}.get(step, 400))


def test_compilation_warm_up_and_a_stall_are_apart_from_the_steady_steps(tmp_path):
    diagnosis = gapline.diagnose(run(interrupted).export.read(tmp_path))
    assert diagnosis.steps["kind"].value_counts().to_dict() == {"steady": 28, "stall": 2}
    parts = {name: spent.ns for name, spent in phases(diagnosis).items()}
    assert (parts["loading"], parts["stall"]) == pytest.approx((1000 * MS, 351 * MS), rel=0.01)
    assert sum(parts.values()) == diagnosis.span[1] - diagnosis.span[0]
    assert diagnosis.findings["pattern"][0] == "readback_in_loop"
    assert diagnosis.kinds[0].recorded_ns == pytest.approx(1.03 * MS, rel=0.02)


def test_slow_first_steps_are_warm_up(tmp_path):
    trace = run(lambda machine: [batch(machine, us=90 if step < 3 else 30) for step in range(20)]).export.read(tmp_path)
    assert list(trace.steps["kind"]) == ["warm_up"] * 3 + ["steady"] * 17


def test_a_part_of_the_trace_can_be_chosen(tmp_path):
    def two_paces(machine):
        for step in range(40):
            batch(machine, host_us=400 if step < 20 else 1400)

    trace = run(two_paces).export.read(tmp_path)
    early, late = (gapline.diagnose(trace, **part).kinds[0] for part in ({"to_s": 0.02}, {"from_s": 0.025}))
    assert (early.recorded_ns, late.recorded_ns) == pytest.approx((1.03 * MS, 2.03 * MS), rel=0.02)
    with pytest.raises(gapline.GaplineError, match="begins at 5 s, but the trace ends at"):
        gapline.diagnose(trace, from_s=5)


def launching(machine):
    for _ in range(20):
        machine.note(notes.TRACED_STEP)
        for _ in range(50):
            machine.host(15)
            machine.launch(4)
    machine.note(notes.END_OF_STEPS)


@pytest.mark.parametrize(("step_ms", "trusted"), [(0.8, True), (0.5, True), (0.1, False), (2.0, False)])
def test_savings_are_of_the_timed_step_unless_no_overhead_gives_it(tmp_path, step_ms, trusted):
    machine = run(launching)
    machine.note(f'timed steps {{"step_ns": [{step_ms * MS}]}}')
    diagnosis = gapline.diagnose(machine.export.read(tmp_path), min_share=0)
    assert (diagnosis.kinds[0].step_ns, diagnosis.kinds[0].time.distrust) == (step_ms * MS, "" if trusted else "timed")
    if trusted:
        (finding,) = diagnosis.found
        assert finding.step_low_ns < step_ms * MS - 50 * 4400 < finding.step_high_ns


@pytest.mark.parametrize("note", ["{", "[]", '{"step_ns": []}', '{"step_ns": [-1]}', '{"step_ns": ["1"]}'])
def test_a_damaged_note_of_the_timed_steps_counts_as_none(tmp_path, note):
    machine = run(launching)
    machine.note(f"timed steps {note}")
    assert gapline.diagnose(machine.export.read(tmp_path)).kinds[0].timing is None
