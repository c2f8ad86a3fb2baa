"""Nsight Compute's counters, from the log of a real run on stencil5."""

import lzma

import pytest
from msgspec.structs import replace
from support.exports import TRACES

from gapline import GaplineError
from gapline.analysis.counters import bound_by, handicaps
from gapline.capture import ncu
from gapline.store import counters

LOG = lzma.decompress((TRACES / "ncu-stencil5.log.xz").read_bytes()).decode()
CASES = {launch.case: launch for launch in ncu.read(LOG)}
SMALL, BEST = CASES["numba_plain[block=8x8]"], CASES["numba_plain[block=128x2]"]


def test_a_launch_has_its_case_shape_and_shares():
    launch = CASES["register_tiles[block=16x16]"]
    assert (launch.full_name, launch.grid, launch.block) == ("stencil_registers", (128, 128, 1), (16, 16, 1))
    assert (launch.duration_ns, launch.dram, launch.occupancy) == (180384, 0.8572, 0.508)


def test_each_kind_of_bound():
    launches = [CASES["register_tiles[block=16x16]"], CASES["cupyx_correlate"], SMALL, CASES[""]]
    launches += [replace(SMALL, occupancy=0.9), replace(SMALL, memory=0.9)]
    assert list(map(bound_by, launches)) == ["memory", "multiprocessors", "occupancy", "grid", "latency", "cache"]


def test_a_slow_shapes_handicaps_are_those_that_it_has():
    assert next(iter(handicaps(SMALL, BEST))) == "occupancy"
    assert "instructions" not in handicaps(SMALL, BEST) and not handicaps(BEST, BEST)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers.*WSL2"),
        ("==WARNING== Note: Running with unmodified GPU clocks.\n==WARNING== No kernels were profiled.", "No kernels"),
        (LOG.partition('\n"0"')[0], "no reason"),
    ],
    ids=["not permitted", "no kernels", "no rows"],
)
def test_a_log_with_no_counters_names_the_cause(tmp_path, log, cause):
    (tmp_path / "log").write_text(log)
    with pytest.raises(GaplineError, match=cause):
        ncu.launches_in(tmp_path)


def test_stored_counters_load_whole_and_damaged_ones_are_refused(tmp_path):
    assert counters.load(tmp_path) == []
    stored = counters.encode(list(CASES.values()))
    (tmp_path / counters.COUNTERS).write_bytes(stored)
    assert counters.load(tmp_path) == list(CASES.values())
    for damaged in (
        stored[:99],
        stored.replace(b'"format":2', b'"format":3'),
        stored.replace(b":0.8572", b":-1"),
        b"\xff",
    ):
        (tmp_path / counters.COUNTERS).write_bytes(damaged)
        with pytest.raises(GaplineError, match="damaged"):
            counters.load(tmp_path)
