"""What a test run with profiled tests does: choosing the profiler, saving, comparing, and the closing table."""

import sys
from collections.abc import Callable, Generator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pytest

from gapline import tables
from gapline.base.errors import GaplineError
from gapline.base.units import share_from
from gapline.capture import driver, in_process, nsys
from gapline.capture.recorders import NoRecorder, NsysSession, recorder
from gapline.compare.diff import compare_traces
from gapline.compare.traced import Traced
from gapline.pytest_plugin import saved_runs, under_nsys
from gapline.pytest_plugin.fixture import GaplineFixture
from gapline.render.terminal import plain_text
from gapline.report.blocks import column, page, table
from gapline.report.diff.comment import comment
from gapline.trace.model import Trace
from trace_tables.scratch import private_folder

_FIXTURE = pytest.StashKey[GaplineFixture]()
_ROW = "gapline"  # among a report's user_properties, which also reach a JUnit file
_SHOWN_COUNTS = ("launches", "waits", "copies", "allocations")
_NOT_SAVED = "not in the saved run"


class ProfilingSession:
    def __init__(self, config: pytest.Config, is_profiled: Callable[[pytest.Item], bool]) -> None:
        self._config, self._is_profiled, self._relay = config, is_profiled, under_nsys.Relay.of(config)
        self._relayed: dict[str, list[pytest.TestReport]] = {}
        self._rows: dict[str, dict[str, Any]] = {}
        try:
            self._min_change = share_from(config.option.gapline_min_change, "--gapline-min-change")
            self._base, self._saved = self._chosen_runs()
        except GaplineError as error:
            raise pytest.UsageError(str(error)) from None

    def _chosen_runs(self) -> tuple[Path | None, Path | None]:
        """The run to compare with, and the one to save."""
        if self._relay:
            return self._relay.runs
        config, options = self._config, self._config.option
        given, name = options.gapline_storage, options.gapline_save
        storage = config.invocation_params.dir / Path(given).expanduser() if given else config.rootpath / ".gapline"
        name = saved_runs.automatic_name() if name is None and options.gapline_autosave else name
        if name is not None or options.gapline_compare is not None:
            if getattr(options, "numprocesses", None):
                raise GaplineError("Tests that share the GPU cannot be timed. To save or compare them, add -n0.")
            if options.gapline_disable or options.gapline_skip:
                raise GaplineError("--gapline-disable and --gapline-skip leave nothing to save or compare.")
        base = None if options.gapline_compare is None else saved_runs.find(storage, options.gapline_compare)
        return base, None if name is None else saved_runs.next_run(storage, name)

    # Recording

    def fixture_for(self, item: pytest.Item) -> GaplineFixture:
        __tracebackhide__ = True
        if driver.first_gpu() is None:
            pytest.skip("gapline needs an NVIDIA GPU, and this machine has none")
        marker = item.get_closest_marker("gapline")
        steps = marker.kwargs.get("steps", in_process.STEPS) if marker else in_process.STEPS
        if type(steps) is not int or steps < 1 or (marker and (marker.args or marker.kwargs.keys() - {"steps"})):
            pytest.fail("The marker takes only a number of steps, as in gapline(steps=20).", pytrace=False)
        record = None if self._config.option.gapline_disable else partial(self._record, steps)
        item.stash[_FIXTURE] = GaplineFixture(record, self._config.rootpath)
        return item.stash[_FIXTURE]

    def _record(self, steps: int, function: Callable[[], object]) -> Trace:
        __tracebackhide__ = True
        if self._needs_nsys():
            pytest.fail("This test imports its library too late for gapline to choose a profiler: use --gapline-nsys.")
        with private_folder() as folder:
            recorded = in_process.record_calls(function, folder, self._config.rootpath, steps)
            assert recorded.trace
            return tables.read(recorded.trace, progress=False)

    def _needs_nsys(self) -> bool:
        """Whether this process cannot be recorded as it is."""
        try:
            chosen = recorder()
        except NoRecorder:
            return True
        # Numba calls the driver, of which the libraries' own profilers record no wait and no allocation.
        wanted = self._config.option.gapline_nsys or "numba.cuda" in sys.modules
        return wanted and not isinstance(chosen, NsysSession)

    @cached_property
    def _relays(self) -> bool:
        options = self._config.option
        is_recording = not (options.gapline_disable or options.gapline_skip or driver.first_gpu() is None)
        return is_recording and not self._relay and self._needs_nsys()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not self._is_profiled(item):
            return None
        try:
            if not self._relays:
                return None
            nsys.program()
        except GaplineError as error:
            said = f"gapline needs nsys and a working driver to record this test. {error}"
            self._relayed[item.nodeid] = [pytest.TestReport(item.nodeid, item.location, {}, "failed", said, "call")]
        if item.nodeid not in self._relayed:
            # A worker of xdist has collected all tests, and is given only some.
            every = [item] if hasattr(self._config, "workerinput") else filter(self._is_profiled, item.session.items)
            self._relayed |= under_nsys.run_tests(list(every), [self._base, self._saved])
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self._relayed[item.nodeid]:
            item.ihook.pytest_runtest_logreport(report=report)
        # The test before kept the fixtures that it shares with this one, which the next may not.
        item.session._setupstate.teardown_exact(nextitem)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._relay:
            session.items[:] = [item for item in session.items if item.nodeid in self._relay.tests]

    # Saving and comparing

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """After the test's own checks, so that a wrong result is told first and is never saved."""
        yield
        fixture = item.stash.get(_FIXTURE, None)
        if fixture and not fixture.was_called:
            item.warn(pytest.PytestWarning("This test asks for the gapline fixture, and never calls it."))
        if fixture and fixture.recorded:
            row: dict[str, Any] = {"step_ns": fixture.step_ns, **fixture.counts}
            item.user_properties.append((_ROW, row))
            if self._saved:
                tables.save(fixture.recorded, saved_runs.of_test(self._saved, item.nodeid))
            if self._base and (slower := self._compare(fixture.recorded, item.nodeid, row)):
                pytest.fail(slower, pytrace=False)

    def _compare(self, trace: Trace, node_id: str, row: dict[str, Any]) -> str:
        """Adds the verdict to the test's row, and gives the words for a regression."""
        assert self._base
        if not (saved := saved_runs.of_test(self._base, node_id)).exists():
            row["verdict"] = _NOT_SAVED
            return ""
        names, traces = (self._base.name, "this run"), (tables.read(saved, progress=False), trace)
        base, head = (Traced(each, self._min_change) for each in traces)
        result = compare_traces(names, (base, head), self._min_change, self._config.rootpath)
        main = result.comparisons[0]
        row.update(base_ns=main.base_ns, verdict=str(main.verdict) if result.passed else "regression")
        return "" if result.passed else plain_text(comment(result))

    # The end

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if isinstance(row := dict(report.user_properties).get(_ROW), dict):
            self._rows[report.nodeid] = row
        if self._relay:
            self._relay.send(report)

    @property
    def _compared_nothing(self) -> bool:
        return bool(self._base and self._rows) and all(row.get("verdict") == _NOT_SAVED for row in self._rows.values())

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._compared_nothing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if rows := list(self._rows.values()):
            figures = table(
                column("Test", self._rows),
                column("Step", (row["step_ns"] for row in rows), "duration"),
                *(column(name.capitalize(), (row[name] for row in rows), "count") for name in _SHOWN_COUNTS),
                column("Saved step", (row.get("base_ns") for row in rows), "duration"),
                column("Verdict", (row.get("verdict") for row in rows)),
            )
            terminalreporter.section("gapline")
            terminalreporter.line(plain_text(page(figures)))
        if self._compared_nothing:
            terminalreporter.line(f"Nothing was compared: {self._base} has none of these tests.", red=True)
        if self._saved and self._rows:
            terminalreporter.line(f"Saved in {self._saved}")
