"""The simulation on generated traces: a made-up machine runs each program as written and as fixed."""

import random

import pytest
from support.machine import LEGACY, Machine, run

import gapline

MB = 1_000_000


def diagnosed(machine, folder, **settings):
    return gapline.diagnose(machine.export.read(folder), **settings)


def assert_predicted(program, pattern, folder, **settings):
    slow, fixed = run(program, True, **settings), run(program, False, **settings)
    found = diagnosed(slow, folder, pinned_bytes_per_s=20e9).findings
    (saving,) = found["saving_ns"][found["pattern"] == pattern]
    assert saving == pytest.approx(slow.elapsed - fixed.elapsed, abs=0.02 * slow.elapsed)
    assert pattern not in set(diagnosed(fixed, folder).findings["pattern"])


def random_program(seed):
    def program(machine, waits):
        rng = random.Random(seed)
        streams = rng.sample([LEGACY, 8, 9, 10, 11], rng.randint(1, 3))
        body = [
            (rng.choice(["host", "kernel", "kernel", "copy", "join"]), rng.choice(streams), rng.uniform(5, 400))
            for _ in range(rng.randint(2, 9))
        ]
        for _ in range(40):
            machine.launch(30, streams[0])
            for action, stream, size in body:
                if action == "host":
                    machine.host(size)
                elif action == "kernel":
                    machine.launch(size, stream, fills=size > 200)
                elif action == "copy":
                    machine.copy(int(size * 20_000) + 300_000, size > 150, stream)
                else:
                    machine.record(1, streams[0])
                    machine.stream_wait(stream, 1)
            if waits:
                machine.sync()

    return program


@pytest.mark.parametrize("seed", range(40))
def test_dropping_the_waits_of_any_program(tmp_path, seed):
    slow, fixed = run(random_program(seed), True), run(random_program(seed), False)
    diagnosis = diagnosed(slow, tmp_path, min_share=0.001)
    for loop in diagnosis.kinds:
        assert diagnosis.pricing[loop].profiled.step_ns() == pytest.approx(loop.time.simulation.recorded_ns, rel=0.005)
    saving = diagnosis.findings["saving_ns"][diagnosis.findings["pattern"] == "sync_in_loop"].sum()
    assert saving == pytest.approx(slow.elapsed - fixed.elapsed, abs=0.03 * slow.elapsed)


@pytest.mark.parametrize("event_records", [True, False])
def test_a_wait_that_keeps_a_copy_from_overlapping_a_kernel(tmp_path, event_records):
    def pipeline(machine, waits):
        for step in range(30):
            machine.stream_wait(10, 3 + step % 2)
            machine.copy(20 * MB, True, 10)
            machine.record(1 + step % 2, 10)
            machine.stream_wait(11, 1 + step % 2)
            machine.launch(1200, 11, fills=True)
            machine.record(3 + step % 2, 11)
            if waits:
                machine.sync(11)

    assert_predicted(pipeline, "sync_in_loop", tmp_path, event_records=event_records)


@pytest.mark.parametrize(
    ("fills", "streams", "expected"), [(False, (10, 11), 1), (True, (10, 11), 0), (False, (7, 8), 0)]
)
def test_kernels_overlap_only_with_room_and_off_the_legacy_stream(tmp_path, fills, streams, expected):
    def alternating(machine):
        for step in range(40):
            machine.launch(1000, streams[step % 2], fills=fills)
            machine.sync()

    assert len(diagnosed(run(alternating), tmp_path).findings) == expected


def test_a_full_queue_limits_how_far_the_host_runs_ahead(tmp_path):
    def bursts(machine, waits, steps):
        for _ in range(steps):
            machine.host(40_000)
            for _ in range(2000):
                machine.launch(20)
            if waits:
                machine.sync()

    slow, fixed = (run(bursts, waits, 4).elapsed - run(bursts, waits, 3).elapsed for waits in (True, False))
    found = diagnosed(run(bursts, True, 4), tmp_path).findings.set_index("pattern")
    assert found["saving_ns"]["sync_in_loop"] / 4 == pytest.approx(slow - fixed, abs=0.02 * slow)


def test_a_wait_for_an_event_that_the_trace_lacks_waits_for_nothing_else(tmp_path):
    def program(machine):
        for _ in range(20):
            machine.launch(300)
            machine.sync_event(5)

    diagnosis = diagnosed(run(program), tmp_path)
    assert diagnosis.findings.empty and not diagnosis.kinds[0].time.distrust


def test_an_experiment_that_begins_on_a_busy_gpu_gets_no_figure(tmp_path):
    def program(machine):
        machine.launch(5000)
        with machine.range("next"):
            machine.launch(100)
            machine.sync()

    (experiment,) = diagnosed(run(program), tmp_path, isolate=True).ranges.to_dict("records")
    assert not experiment["trusted"]


def test_two_gpus_that_take_turns(tmp_path):
    def turns(machine, waits):
        machine.device_of[11] = 1
        for step in range(60):
            machine.launch(500, 10 + step % 2, fills=False)
            if waits:
                machine.sync(device=step % 2)

    assert_predicted(turns, "sync_in_loop", tmp_path)


def test_a_thread_that_hands_over_to_another(tmp_path):
    def training(machine, reads):
        for _ in range(20):
            for machine.tid in (1, 2, 1):
                machine.host(100)
                for _ in range(6):
                    machine.launch(30)
            machine.host(150)
            machine.launch(400)
            if reads:
                machine.copy(4, False, pinned=False)

    assert_predicted(training, "readback_in_loop", tmp_path)


def test_two_waits_that_hide_each_other_share_one_saving(tmp_path):
    def both(machine, waits):
        for _ in range(50):
            machine.host(200)
            machine.launch(200)
            if waits:
                machine.line("a.py:1")
                machine.copy(4, False, pinned=False)
                machine.line("a.py:2")
                machine.copy(300_000, True, pinned=False)
            else:
                machine.copy(300_000, True)

    slow, fixed = run(both, True), run(both, False)
    found = diagnosed(slow, tmp_path, pinned_bytes_per_s=20e9).findings.query("pattern != 'host_bound'")
    assert set(found["location"]) == {"a.py:1", "a.py:2"}
    assert found["saving_ns"].sum() == pytest.approx(slow.elapsed - fixed.elapsed, rel=0.05)


@pytest.mark.parametrize(
    "fault",
    [{"late_us": 2000}, {"late_us": 60}, {"lost": True}],
    ids=["a shared GPU", "a slight delay", "lost kernels"],
)
def test_no_figure_where_the_simulation_fails_its_check(tmp_path, fault):
    def program(machine):
        for step in range(50):
            machine.host(30)
            machine.launch(40, **(fault if step % 3 == 1 else {}))
            machine.sync()

    diagnosis = diagnosed(run(program), tmp_path)
    assert list(diagnosis.findings["pattern"]) == ["sync_in_loop"]
    assert diagnosis.findings["saving_ns"].isna().all()


def test_processes_that_share_a_finding_do_not_add_their_savings(tmp_path):
    def program(machine):
        for _ in range(50):
            machine.host(40)
            machine.launch(40)
            machine.sync()

    first = run(program)
    (alone,) = diagnosed(first, tmp_path).findings.to_dict("records")
    second = Machine(export=first.export, pid=2)
    program(second)
    (shared,) = diagnosed(second, tmp_path).findings.to_dict("records")
    assert shared["count"] == alone["count"] + 50
    assert shared["saving_ns"] == pytest.approx(alone["saving_ns"], rel=0.02)
