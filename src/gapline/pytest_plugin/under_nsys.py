"""Runs some tests in a second pytest that nsys starts, and hands their reports to this one."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from gapline.base import files
from gapline.capture.recorders import UNDER_NSYS
from trace_tables.scratch import private_folder

_FOLDER = "GAPLINE_PYTEST_RELAY"
_ORDERS, _REPORTS = "orders.json", "reports.jsonl"
_LAST_WORDS = 2000  # characters of the output of a second pytest that died


class Relay:
    """The second pytest's end."""

    def __init__(self, config: pytest.Config, folder: Path) -> None:
        self._config, self._reports = config, folder / _REPORTS
        orders = files.read_json(folder / _ORDERS)
        base, saved = (Path(run) if run else None for run in orders["runs"])
        self.tests, self.runs = set(orders["tests"]), (base, saved)

    @staticmethod
    def of(config: pytest.Config) -> "Relay | None":
        folder = os.environ.pop(_FOLDER, None)  # a test's own pytest is no part of this
        return Relay(config, Path(folder)) if folder else None

    def send(self, report: pytest.TestReport) -> None:
        fields = self._config.hook.pytest_report_to_serializable(config=self._config, report=report)
        with self._reports.open("a") as reports:
            print(json.dumps(fields, default=str), file=reports)


def run_tests(items: list[pytest.Item], runs: list[Path | None]) -> dict[str, list[pytest.TestReport]]:
    """Each test's reports. `runs` are the saved runs that this pytest has chosen, which the second must use too."""
    config, reports = items[0].config, defaultdict(list)
    with private_folder() as folder:
        orders = {"tests": [item.nodeid for item in items], "runs": [run and str(run) for run in runs]}
        files.write_json(folder / _ORDERS, orders)
        (folder / _REPORTS).touch()
        done = subprocess.run(
            [*UNDER_NSYS, sys.executable, "-m", "pytest", *_arguments(config, folder)],
            cwd=config.invocation_params.dir,
            env=os.environ | {_FOLDER: str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for line in (folder / _REPORTS).read_text().splitlines():
            report = config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
            if report.skipped and isinstance(report.longrepr, list):  # JSON has no tuple
                report.longrepr = tuple(report.longrepr)
            reports[report.nodeid].append(report)
    said = f"The pytest under nsys ended before this test did:\n{done.stdout.decode(errors='replace')[-_LAST_WORDS:]}"
    for item in items:
        if not any(report.when == "teardown" for report in reports[item.nodeid]):
            reports[item.nodeid] = [pytest.TestReport(item.nodeid, item.location, {}, "failed", said, "call")]
    return reports


def _arguments(config: pytest.Config, folder: Path) -> list[str]:
    """Those of this pytest, less all that would have the second write where this one does, or start workers."""
    given = list(config.invocation_params.args)
    ours = [f"--basetemp={folder / 'tmp'}", "--maxfail=0"]
    for plugin, words in {
        "cacheprovider": ["-o", f"cache_dir={folder / 'cache'}"],
        "junitxml": [f"--junitxml={folder / 'junit.xml'}"],
        "xdist": ["-n0"],
        "pytest_cov": ["--no-cov"],
    }.items():
        ours += words if config.pluginmanager.has_plugin(plugin) else []
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *ours, *given[end:]]
