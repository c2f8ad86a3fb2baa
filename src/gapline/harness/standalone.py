"""`python workloads/NAME.py`: checks and times a workload with no profiler, and prints a table."""

import argparse
import ast
import math
import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gapline.base.errors import GaplineError, Skipped, WorkloadFailed, WorkloadSkipped
from gapline.base.labels import ROLES, config_label
from gapline.base.statistics import across_processes
from gapline.base.text import terminal
from gapline.base.units import duration, number
from gapline.capture import driver
from gapline.harness.measure import Measurement


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        parsed = ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value
    return name, int(parsed) if isinstance(parsed, float) and "e" in value.lower() and parsed.is_integer() else parsed


def _options(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--processes", type=int, default=3, metavar="N", help="fresh processes to time in (3)")
    parser.add_argument("--check", action="store_true", help="verify the results, and time nothing")
    parser.add_argument("--only", nargs="+", action="extend", default=[], metavar="VARIANT", help="run only these")
    parser.add_argument("--no-cpu", action="store_true", help="leave out the CPU's variants")
    parser.add_argument(
        "--set", nargs="+", action="extend", type=_setting, default=[], metavar="NAME=VALUE", help="change the problem"
    )
    options = parser.parse_args()
    if options.processes < 1:
        parser.error("--processes must be 1 or more")
    return options


def _cells(case: dict[str, Any]) -> list[str]:
    if case["status"] != "ok":
        return ["", "", "", "", "", f"{case['status'].replace('_', ' ')}: {case['reason']}"]
    if "samples_ns" not in case:
        return ["", "", "", "", f"{case['error']:.1e}", ""]
    time = across_processes(case["samples_ns"])
    interval = "" if math.isnan(time.low) else f"{duration(time.low)} to {duration(time.high)}"
    rates = [
        number(case[name] / time.median / scale) if case[name] else "" for name, scale in (("bytes", 1), ("flops", 1e3))
    ]
    return [duration(time.median), interval, *rates, f"{case['error']:.1e}", ""]


def _print_table(measured: dict[str, Any]) -> None:
    roles = {variant["name"]: variant["role"] for variant in measured["variants"]}
    headings = ("Variant", "Role", "Configuration", "Time", "95% interval", "GB/s", "TFLOP/s", "Error", "Note")
    rows = [[c["variant"], roles[c["variant"]], config_label(c["axes"]), *_cells(c)] for c in measured["cases"]]
    used = [column for column in range(len(headings)) if any(row[column] for row in rows)]
    table = Table(box=box.SIMPLE_HEAD)
    for column in used:
        table.add_column(headings[column], justify="right" if 3 <= column <= 7 else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(terminal(row[column])) for column in used))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def run_script() -> int:
    module = sys.modules["__main__"]
    options, script = _options(module.__doc__), Path(module.__file__ or "")
    try:
        gpu = driver.first_gpu()
        print(f"{script.stem} on {gpu.name}" if gpu else f"{script.stem}: there is no GPU, so only cpu variants run")
        roles = [role for role in ROLES if (not options.no_cpu if role == "cpu" else gpu)]
        measurement = Measurement(script, only=options.only, roles=roles, overrides=dict(options.set))
        _print_table(measurement.check() if options.check else measurement.time(options.processes))
    except Skipped as reason:
        print(f"{script.stem} is skipped: {terminal(str(reason))}", file=sys.stderr)
    except WorkloadFailed as reason:
        print(f"{script.stem} failed: {terminal(str(reason))}", file=sys.stderr)
        return 1
    except (GaplineError, WorkloadSkipped) as error:
        print(f"{script.stem}: {terminal(str(error))}", file=sys.stderr)
        return 2
    return 0
