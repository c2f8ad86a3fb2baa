"""The dependency graph against the made-up machine, which is slow and obvious, on seeded random programs."""

import random

import numpy as np
import pytest
from support.machine import LEGACY, US, Machine, run

import gapline
from gapline.simulate.calls import CallKind
from gapline.simulate.edges import earliest, edges, in_order
from gapline.simulate.sample import Sample, Simulation, calls_in
from gapline.trace.arrays import NEVER


def simulation_of(trace):
    (start, *_), pid = trace.calls["start_ns"], np.array([1])
    steps = Sample(pid, np.array([start]), np.array([-NEVER]), np.ones(1), overlap=False)
    return Simulation(*calls_in(trace, [steps]), steps)


def random_calls(machine, rng, streams, wait_names, dropped):
    """Each wait is made, or else is dropped and leaves only the CPU time around it."""
    events, kept = [], []
    for _ in range(60):
        action, stream, us = rng.choice("hkkkkrsww"), rng.choice(streams), rng.uniform(5, 400)
        if action == "h":
            machine.host(us)
        elif action == "k":
            machine.launch(us, stream)
        elif action == "r":
            events.append(100 * machine.tid + rng.randrange(3))
            machine.record(events[-1], stream)
        elif action == "s" and events:
            machine.stream_wait(stream, rng.choice(events))
        elif action == "w" and events:
            waits = {"stream": (machine.sync, stream), "event": (machine.sync_event, events[-1])}
            wait, argument = waits.get(rng.choice(wait_names), (machine.sync, None))
            kept.append(rng.random() < 0.3)
            wait(argument) if kept[-1] or not dropped else machine.host(1)
    machine.launch(10, streams[0])
    return kept


def program(seed, dropped, begin_us=0):
    """One thread on any streams, or two side by side on streams of their own."""
    machine, rng, kept = Machine(), random.Random(seed), {}
    threads = {1: [LEGACY, 8, 9, 10]} if seed % 2 else {1: [10, 11], 2: [12, 13]}
    for machine.tid, streams in threads.items():
        machine.now = (1000 + begin_us) * US
        machine.launch(5, streams[0])
        kept[machine.tid] = random_calls(
            machine, rng, streams, ["stream", "event", "device"][: 4 - len(threads)], dropped
        )
    return machine, kept


def without_waits(simulation, kept):
    graph, calls = simulation.recorded.copy(), simulation.recorded.calls
    for tid, own in kept.items():
        graph.remove(np.flatnonzero((calls.kind == CallKind.WAIT) & (calls.column("tid") == tid))[~np.array(own, bool)])
    return graph.simulate()


@pytest.mark.parametrize("seed", [*range(1, 30, 2), *range(0, 10, 2)])
def test_with_no_edit_every_kernel_ends_when_it_did(tmp_path, seed):
    graph = simulation_of(program(seed, dropped=False)[0].export.read(tmp_path)).recorded
    works = graph.calls.enqueues_work
    assert graph.simulate().done[works] + 1000 * US == pytest.approx(graph.calls.gpu_end[works], abs=3 * US)


@pytest.mark.parametrize("seed", range(1, 40, 2))
def test_with_some_waits_dropped_every_kernel_ends_when_it_would(tmp_path, seed):
    (slow, kept), (fixed, _) = program(seed, dropped=False), program(seed, dropped=True)
    simulation, expected = simulation_of(slow.export.read(tmp_path)), fixed.export.read(tmp_path).kernels
    done = without_waits(simulation, kept).done[simulation.recorded.calls.enqueues_work] + 1000 * US
    assert done == pytest.approx(expected.sort_values("call")["end_ns"].to_numpy(), abs=10 * US)


@pytest.mark.parametrize("seed", range(0, 20, 2))
def test_with_some_waits_dropped_two_threads_end_when_they_would(tmp_path, seed):
    (slow, kept), (fixed, _) = program(seed, dropped=False), program(seed, dropped=True)
    schedule = without_waits(simulation_of(slow.export.read(tmp_path)), kept)
    assert schedule.done.max() + 1000 * US == pytest.approx(max(fixed.free.values()), abs=0.15 * slow.elapsed)


@pytest.mark.parametrize("seed", range(4))
def test_shifting_all_times_changes_nothing(tmp_path, seed):
    early, late = (program(seed, False, begin_us)[0].export.read(tmp_path) for begin_us in (0, 86_400_000_000))
    assert np.array_equal(*(simulation_of(trace).recorded.simulate() for trace in (early, late)))
    assert gapline.diagnose(early, min_share=0).findings.equals(gapline.diagnose(late, min_share=0).findings)


def test_edges_in_any_order_give_the_longest_path_and_a_cycle_is_cut():
    graph = edges(np.array([2, 3, 0, 0, 1]), np.array([1, 2, 3, 1, 3]), np.array([5, 7, 1, 2, 100]))
    acyclic = graph.take(np.arange(4))
    assert earliest(acyclic.take(in_order(acyclic, 4)), np.zeros(4, int)).tolist() == [0, 13, 8, 1]
    assert len(in_order(graph, 4)) == 4


def saving_and_truth(loop, pattern, folder):
    slow, fixed = run(loop, True), run(loop, False)
    found = gapline.diagnose(slow.export.read(folder)).findings.set_index("pattern")
    return found["saving_ns"][pattern], pytest.approx(slow.elapsed - fixed.elapsed, abs=0.03 * slow.elapsed)


def test_an_event_on_the_legacy_stream_waits_for_the_blocking_streams(tmp_path):
    def timed(machine, waits):
        for _ in range(40):
            machine.host(300)
            machine.launch(400, 8)
            machine.record(1, LEGACY)
            if waits:
                machine.sync_event(1)

    saving, truth = saving_and_truth(timed, "sync_in_loop", tmp_path)
    assert saving == truth


def test_a_host_function_holds_its_stream(tmp_path):
    def called_back(machine, waits):
        for _ in range(40):
            machine.host(500)
            machine.launch(100)
            machine.host_function(600)
            machine.launch(100)
            if waits:
                machine.sync()

    saving, truth = saving_and_truth(called_back, "sync_in_loop", tmp_path)
    assert saving == truth
