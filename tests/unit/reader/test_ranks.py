"""Generated jobs, whose true clocks and waits are known."""

import random

import pytest
from support.exports import Export, assert_same_tables, rows
from support.kineto import Kineto

import gapline
from nsys_tidy.scrub import scrub

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"


def job(seed, groups=((0, 1, 2),), steps=lambda rank: range(12)):
    """Ranks with one pid and skewed clocks. Rank 1 arrives 500 µs after the others, and the transfer takes 100."""
    rng, size = random.Random(seed), max(map(max, groups)) + 1
    ends = [[5000 * step + 1500 * number + rng.randrange(400) for number in range(len(groups))] for step in range(12)]
    made = [Kineto(rank, size) for rank in range(size)]
    for rank, trace in enumerate(made):
        skew = rng.randrange(-3000, 3000)
        trace.add("python_function", "train.py(1): <module>", skew - 1000, skew + 70_000)
        for step in steps(rank):
            for number, group in enumerate(groups):
                if rank in group:
                    end = ends[step][number] + skew
                    start = end - (100 if rank == 1 else 600)
                    trace.add("cpu_op", f"rank {rank}", start - 9, start)
                    trace.launch(start - 5, start, end, ALL_REDUCE, **{"Process Group Name": str(number)})
    return made


def read(made, folder):
    for number, trace in enumerate(made):
        trace.write(folder / f"{number}.json")
    return gapline.read(folder)


@pytest.mark.parametrize(
    "steps",
    [lambda rank: range(12), lambda rank: range(rank, 12), lambda rank: range(rank, 9 + rank)],
    ids=["together", "begun apart", "shifted"],
)
@pytest.mark.parametrize("seed", range(2))
def test_collectives_are_matched_and_clocks_aligned(tmp_path, seed, steps):
    collectives = read(job(seed, steps=steps), tmp_path).collectives
    assert (collectives.groupby("collective").end_ns.nunique() == 1).all()
    whole = collectives[collectives.groupby("collective")["rank"].transform("size") == 3]
    assert len(whole) == 3 * len(set(steps(0)) & set(steps(2)))
    assert set(map(tuple, rows(whole, "rank", "transfer_ns", "waiting_ns"))) == {
        (0, 100_000, 500_000),
        (1, 100_000, 0),
        (2, 100_000, 500_000),
    }


def test_clocks_are_aligned_through_a_chain_of_groups(tmp_path):
    trace = read(job(0, groups=((0, 3), (1, 2), (2, 3))), tmp_path)
    of_each = trace.collectives.groupby("collective")
    assert (len(of_each), set(of_each.size()), set(of_each.end_ns.nunique())) == (36, {2}, {1})
    assert trace.health.empty


def test_joined_rows_are_in_order_and_refer_to_their_own_rank(tmp_path):
    trace = read(job(1), tmp_path)
    assert (trace.calls.pid.nunique(), trace.devices.device.tolist(), len(trace.frames)) == (3, [0, 1, 2], 1)
    assert all(trace[name].start_ns.is_monotonic_increasing for name in ("kernels", "calls", "gaps", "collectives"))
    kernels = trace.kernels.loc[trace.collectives.kernel]
    assert rows(kernels, "start_ns", "rank") == rows(trace.collectives, "start_ns", "rank")
    calls = trace.calls.loc[kernels.call]
    assert (kernels.start_ns.to_numpy() - calls.start_ns == 5000).all()
    assert trace.operators.name[calls.operator].tolist() == [f"rank {rank}" for rank in kernels["rank"]]


def test_a_merged_file_and_saved_ranks_give_what_the_folder_does(tmp_path):
    made, merged = job(2), Kineto()
    expected = read(made, tmp_path / "raw")
    for rank, trace in enumerate(made):
        gapline.tables.save(gapline.read(tmp_path / f"raw/{rank}.json"), tmp_path / f"saved/{rank}")
        merged.events += [event | {"args": event["args"] | {"rank": rank}} for event in trace.events]
    assert_same_tables(gapline.read(tmp_path / "saved"), expected)
    assert_same_tables(merged.read(tmp_path), expected, but=["meta"])


def test_missing_ranks_are_named_and_a_lone_rank_has_no_split(tmp_path):
    made = job(0, groups=(range(6),))
    health = read([made[1], made[2]], tmp_path / "two").health
    assert rows(health, "check", "count") == [["missing_ranks", 4]]
    assert "ranks 0, 3 to 5 of" in health.message[0]
    assert set(made[0].read(tmp_path).collectives.waiting_ns) == {-1}


def test_kernels_that_never_ran_together_are_not_one_collective(tmp_path):
    made = job(0, groups=((0, 1),))
    made[1].events[-1]["ts"] += 2000
    assert rows(read(made, tmp_path).health, "check", "count") == [["unmatched_collectives", 2]]


def test_files_that_are_no_job_are_refused(tmp_path):
    with pytest.raises(gapline.GaplineError, match="both rank 0"):
        read([job(0)[0], job(1)[0]], tmp_path)
    alone = [Kineto(pid=1), Kineto(pid=2)]
    for made in alone:
        made.launch(0, 1, 2)
    with pytest.raises(gapline.GaplineError, match="no rank and no collective"):
        read(alone, tmp_path)


def process(export, pid, late):
    export.launch(0, 10 + late, 900, (pid, pid), name=ALL_REDUCE, device=pid)
    return export


def test_the_folders_that_run_writes_are_numbered_by_name(tmp_path):
    for rank in (2, 10):
        scrub(process(Export(), 5, rank).write(tmp_path / ".raw"), tmp_path / f"rank-{rank}/trace.sqlite.xz")
    assert rows(gapline.read(tmp_path).collectives, "rank", "waiting_ns") == [[2, 8], [10, 0]]


def test_a_mark_tells_a_processs_rank_and_without_one_it_is_a_guess(tmp_path):
    export = process(process(Export(), 5, 0), 6, 100)
    guessed = export.read(tmp_path)
    assert (guessed.devices["rank"].tolist(), guessed.health.check.tolist()) == ([0, 1], ["guessed_ranks"])
    for pid, rank in ((5, 1), (6, 0)):
        export.nvtx("gapline", -9, thread=(pid, pid), kind=75, domain=1)
        export.nvtx(f"rank {rank} of 3", -5, thread=(pid, pid), kind=34, domain=1)
    stated = export.read(tmp_path)
    assert (stated.devices["rank"].tolist(), stated.health.check.tolist()) == ([1, 0], ["missing_ranks"])


def test_collectives_are_told_by_their_kernels_names(tmp_path):
    made, operations = (
        Kineto(),
        {
            "ncclKernel_ReduceScatter_RING_LL_Sum_float(ncclWorkElem)": "reduce_scatter",
            "ncclBroadcastRingLLKernel_copy_i8(ncclColl)": "broadcast",
            "ncclDevKernel_Generic_4(ncclDevComm*)": "unknown",
            "void (anonymous namespace)::multimem_all_reduce_kernel<float, 16>(float*)": "all_reduce",
        },
    )
    for time, name in enumerate([*operations, "reduce_kernel"]):
        made.launch(time, time + 5, time + 6, name)
    assert made.read(tmp_path).collectives.name.tolist() == list(operations.values())
