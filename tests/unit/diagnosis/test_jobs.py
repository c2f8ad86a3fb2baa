"""Findings across ranks, against what the same made-up job takes with the fix made."""

import pytest
from support.kineto import Kineto
from support.machine import run_job
from support.reports import cells, report_on

import gapline

STEPS = 12


def job(ranks=4, host=lambda rank, step: 0, kernel=lambda rank, step: 500, extra=None, transfer=20, steps=STEPS):
    """Data parallelism: a step computes, reduces its gradients and reads its loss."""

    def program(machine, rank):
        for step in range(steps):
            machine.line("train.py:5")
            machine.host(10 + host(rank, step))
            machine.line("train.py:6")
            machine.launch(kernel(rank, step), name="forward")
            machine.launch(1500, name="backward")
            yield from machine.all_reduce(transfer)
            machine.launch(10, name="update")
            machine.line("train.py:7")
            machine.sync(device=rank)
            machine.line("train.py:8")
            if extra:
                extra(machine, rank, step)
            machine.host(1)

    return run_job(program, ranks)


def diagnosed(machines, folder, **settings):
    return gapline.diagnose(machines[0].export.read(folder), **settings)


def causes(diagnosis):
    """Less the wait for the loss, without which a host's pause would run beside the GPU's work."""
    findings = diagnosis.findings.query("pattern != 'sync_in_loop'")
    return list(findings[["pattern", "rank", "location"]].itertuples(index=False, name=None))


def saving(diagnosis):
    return diagnosis.findings.query("pattern != 'sync_in_loop'").alone_ns.item()


def saved(slow, fixed):
    """As a tolerant match for a saving."""
    slow, fixed = (max(machine.elapsed for machine in machines) for machines in (slow, fixed))
    return pytest.approx(slow - fixed, abs=0.05 * slow)


@pytest.mark.parametrize(("ranks", "late"), [(2, 0), (4, 2), (20, 13)])
def test_a_rank_that_pauses_is_one_finding_with_the_jobs_saving(tmp_path, ranks, late):
    slow = job(ranks, host=lambda rank, step: 3000 * (rank == late))
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("late_rank", late, "train.py:5")]
    assert saving(diagnosis) == saved(slow, job(ranks))
    assert len(diagnosis.ranks) == ranks


def test_a_slower_gpu_is_blamed_on_its_kernel(tmp_path):
    slow = job(kernel=lambda rank, step: 500 + 1000 * (rank == 3))
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("late_rank", 3, "train.py:6")]
    assert diagnosis.findings.form[0] == "gpu"
    assert saving(diagnosis) == saved(slow, job())


@pytest.mark.parametrize("second", [2900, 1900])
def test_two_stragglers_are_one_finding(tmp_path, second):
    slow = job(6, host=lambda rank, step: {1: second, 4: 3000}.get(rank, 0))
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("late_rank", 4, "train.py:5")]
    assert saving(diagnosis) == saved(slow, job(6))


@pytest.mark.parametrize("ranks", [2, 4, 12])
@pytest.mark.parametrize(("where", "line"), [("host", "train.py:5"), ("kernel", "train.py:6")])
def test_lateness_that_moves_about_names_no_rank(tmp_path, ranks, where, line):
    slow = job(ranks, **{where: lambda rank, step: 500 * (where == "kernel") + 3000 * (rank == step % ranks)})
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("late_rank", -1, line)]
    assert saving(diagnosis) == saved(slow, job(ranks))


def test_a_balanced_job_has_no_finding(tmp_path):
    assert causes(diagnosed(job(host=lambda rank, step: 7 * (rank * step % 5)), tmp_path)) == []


def test_a_pause_that_all_ranks_have_is_no_lateness(tmp_path):
    slow = job(host=lambda rank, step: 3000 + 300 * ((rank + step) % 4))
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("host_bound", -1, "train.py:5")]
    assert saving(diagnosis) == saved(slow, job())
    assert diagnosis.findings["count"][0] == STEPS


def allocates(machine, rank, step):
    if rank == 0:
        machine.malloc(1000)
        machine.free_memory()


def test_a_fix_on_a_rank_that_only_waits_saves_nothing(tmp_path):
    slow = job(kernel=lambda rank, step: 500 + 3000 * (rank == 1), extra=allocates)
    findings = diagnosed(slow, tmp_path).findings.set_index("pattern")
    assert findings.alone_ns["late_rank"] == saved(slow, job(extra=allocates))
    assert findings.alone_ns.get("alloc_in_loop", 0) == 0


def test_a_known_pattern_on_one_rank_is_the_only_finding(tmp_path):
    slow = job(extra=allocates)
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("alloc_in_loop", 0, "train.py:8")]
    assert saving(diagnosis) == saved(slow, job())


@pytest.mark.parametrize("ranks", [2, 4])
def test_work_that_one_rank_does_now_and_then(tmp_path, ranks):
    def samples(machine, rank, step):
        for _ in range(5 * (rank == 0 and step % 5 == 2)):
            machine.launch(2000, name="sample")

    slow = job(ranks, extra=samples, steps=40)
    diagnosis = diagnosed(slow, tmp_path)
    assert causes(diagnosis) == [("late_rank", 0, "train.py:8")]
    assert diagnosis.kinds[0].count >= 38
    assert saving(diagnosis) == saved(slow, job(ranks, steps=40))


def reducing(overlap):
    def program(machine, rank):
        for _ in range(STEPS):
            machine.launch(500, name="first")
            machine.record(1, 7)
            machine.stream_wait(12, 1)
            yield from machine.all_reduce(2000, stream=12)
            machine.record(2, 12)
            if not overlap:
                machine.stream_wait(7, 2)
            machine.launch(2500, name="second")
            machine.stream_wait(7, 2)
            machine.launch(10, name="update")

    return run_job(program, 3)


def test_a_transfer_that_nothing_hides(tmp_path):
    diagnosis = diagnosed(reducing(overlap=False), tmp_path)
    assert causes(diagnosis) == [("exposed_communication", -1, "")]
    assert saving(diagnosis) == saved(reducing(overlap=False), reducing(overlap=True))


def test_a_hidden_transfer_is_no_finding(tmp_path):
    diagnosis = diagnosed(reducing(overlap=True), tmp_path)
    assert causes(diagnosis) == []
    assert diagnosis.ranks.transfer_ns.max() < 10_000


def test_overlap_saves_no_more_than_there_is_work(tmp_path):
    findings = diagnosed(job(transfer=10_000), tmp_path).findings
    assert findings.pattern.tolist() == ["exposed_communication"]
    assert findings.step_saving_ns[0] == pytest.approx(2_010_000, rel=0.02)


def test_every_rank_has_the_same_sample_of_steps(tmp_path):
    slow = job(host=lambda rank, step: 3000 * (rank == 1), steps=700)
    loop = diagnosed(slow, tmp_path).kinds[0]
    sampled = loop.calls.of_collective("collective")[loop.calls.communicates].reshape(4, -1)
    assert sampled.shape[1] < 700
    assert (sampled == sampled[0]).all()


def experts(names, slow):
    def program(machine, rank):
        for _ in range(STEPS):
            for kernel in ("norm", "attend", "project"):
                machine.launch(400 * slow(rank, kernel), name=kernel)
            yield from machine.all_reduce(60, name=names[0])
            machine.launch(500 * slow(rank, "expert"), name="expert")
            yield from machine.all_reduce(60, name=names[1])

    machines = run_job(program, 4)
    [machine.note(f"rank {rank} of 4") for rank, machine in enumerate(machines)]
    return machines


@pytest.mark.parametrize(
    ("names", "slow", "why"),
    [
        (
            ("deep_ep::ll::dispatch", "deep_ep::ll::combine"),
            lambda kernel: 4 if kernel == "expert" else 1,
            "its experts",
        ),
        (("scatter_tokens", "collect_tokens"), lambda kernel: 4 if kernel == "expert" else 1, "more work"),
        (("exchange", "exchange"), lambda kernel: 1.5, "its card is slower"),
    ],
)
def test_collectives_are_known_by_name_or_behaviour_and_a_late_rank_by_its_reason(tmp_path, names, slow, why):
    machines = experts(names, lambda rank, kernel: slow(kernel) if rank == 2 else 1)
    first = diagnosed(machines, tmp_path).found[0]
    assert (first.pattern, first.rank) == ("late_rank", 2) and why in str(first.what)
    assert first.alone_ns == saved(machines, experts(names, lambda rank, kernel: 1))


def test_a_pipelines_bubbles_are_shown_by_stage(tmp_path):
    for rank, us in enumerate((300, 900)):
        trace = Kineto(rank, 2, pid=rank + 1)
        for at in range(0, 10_000, 1000):
            trace.launch(at, at + 5, at + 5 + us, "layer")
            trace.launch(
                at + 2, at + 5 + us, at + 1000, "ncclDevKernel_SendRecv", **{"Collective name": ("send", "recv")[rank]}
            )
        trace.write(tmp_path / f"rank{rank}.json")
    report = report_on(gapline.read(tmp_path))
    assert cells(report.sections, "Bubble") == pytest.approx((0.7, 0.1), abs=0.01)
    assert "on rank 1, which has most work" in str(report.headline)
