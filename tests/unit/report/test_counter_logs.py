"""Nsight Compute's counters, from the log of a real run on stencil5."""

import lzma

import pytest
from msgspec.structs import replace
from support.exports import TRACES

from gapline import GaplineError
from gapline.analysis.counters import bound_by, counted_like, handicaps
from gapline.capture import ncu
from gapline.report.counters import bound, of_line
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


def printed(page):
    return lzma.decompress((TRACES / f"kernels/ncu-{page}.csv.xz").read_bytes()).decode()


def test_each_instance_of_a_template_gets_its_own_counters():
    launches, shape = ncu.read(printed("raw")), (128, 512, 1, 32, 8, 1)
    names = [f"void wave<(int){across}>(const float *, float *, int)" for across in (0, 1, 2)]  # as nsys has them
    counted = [counted_like(name, shape, launches) for name in names]
    assert [each and each.duration_ns for each in counted] == [53312, 256256, None]


def test_only_arithmetic_is_called_arithmetic():
    soften, _, rows, *_ = ncu.read(printed("raw"))
    assert bound_by(soften) == "instructions"
    assert "loads, stores" in bound(replace(rows, arithmetic=0.9))


def test_a_card_that_does_not_count_its_memory_keeps_the_rest():
    blend = ncu.read(printed("raw").replace("gpu__dram_throughput", "absent"))[1]
    assert blend.dram is None and bound(blend) == "bound by the caches or memory, at 92% of their peak"


def test_conflicts_are_counted_by_line_whatever_quotes_the_source_has():
    source = printed("source").replace("tile[threadIdx.x][row];", 'tile[threadIdx.x][row]; // "a","b"')
    load, store = ncu.read_lines(source, lambda kernel, file, line: f"a.py:{line}")["transpose"]
    assert (load.location, load.passes, load.sectors) == ("a.py:5", load.fewest_passes, 8388608)
    assert list(of_line(store)) == ["counted: 67,108,864 passes through shared memory, 32.0 times the fewest"]
