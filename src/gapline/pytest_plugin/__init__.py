"""The pytest plug-in. Every test run on the machine loads this file, so all else waits for a test that needs it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from gapline.pytest_plugin.fixture import GaplineFixture
    from gapline.pytest_plugin.session import ProfilingSession

FIXTURE = "gapline"
_SESSION = "gapline-session"


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("gapline", "profiling GPU steps with gapline").addoption
    add("--gapline-skip", action="store_true", help="Skip the tests that use the gapline fixture.")
    add("--gapline-only", action="store_true", help="Skip all other tests.")
    add("--gapline-disable", action="store_true", help="Call each function once, and record and check nothing.")
    add("--gapline-save", metavar="NAME", help="Save the recordings as STORAGE/COUNTER_NAME.")
    add("--gapline-autosave", action="store_true", help="The same, with the commit and the time as the name.")
    add(
        "--gapline-compare",
        metavar="RUN",
        nargs="?",
        const="",
        help="Fail the tests that are slower than in a saved run, given by its counter or name. Default: the latest.",
    )
    add("--gapline-min-change", metavar="SHARE", default="3%", help="The smallest change that counts. Default: 3%%.")
    add("--gapline-storage", metavar="DIR", help="Where runs are saved. Default: .gapline in pytest's root folder.")
    add("--gapline-nsys", action="store_true", help="Record with nsys, even where a library's own profiler would do.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gapline(steps=10): how many steps the gapline fixture traces")
    options = config.option
    if options.gapline_save is not None or options.gapline_autosave or options.gapline_compare is not None:
        _session(config)  # a mistake in these options should cost no test's time


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    skipped = {True: config.option.gapline_skip, False: config.option.gapline_only}
    for item in items:
        if skipped[is_profiled := uses_the_fixture(item)]:
            item.add_marker(pytest.mark.skip(reason="--gapline-skip" if is_profiled else "--gapline-only"))
        elif is_profiled:
            _session(config)


@pytest.fixture
def gapline(request: pytest.FixtureRequest) -> GaplineFixture:
    """Profiles a function as one step: `gapline(step, batch)`, and then `gapline.assert_at_most(waits=0)`."""
    __tracebackhide__ = True
    return _session(request.config).fixture_for(request.node)


def uses_the_fixture(item: pytest.Item) -> bool:
    """A project may have a fixture of its own by that name."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).get(FIXTURE, ())
    return any(definition.func.__module__ == __name__ for definition in definitions[-1:])


def _session(config: pytest.Config) -> ProfilingSession:
    if not config.pluginmanager.has_plugin(_SESSION):
        from gapline.pytest_plugin.session import ProfilingSession

        config.pluginmanager.register(ProfilingSession(config, uses_the_fixture), _SESSION)
    return config.pluginmanager.get_plugin(_SESSION)  # type: ignore[return-value]
