"""Describes the public surface of the gapline that is installed. Run under a release, it prints that release's."""

import inspect
import json
import re
import subprocess
import sys
from importlib import resources
from pathlib import Path

import typer

import gapline
from gapline.cli import app
from trace_tables import gaps, health

ROOT = Path(__file__).parents[3]
FUNCTIONS = ("Trace", "Workload", "Workload.variant", "Workload.main", "diagnose", "read", "snakefile")
FUNCTIONS += ("tables.save", "tables.load")


def arguments(name):
    """Each one's position (None if it goes by keyword alone), and its default."""
    function = gapline
    for part in name.split("."):
        function = getattr(function, part)
    return {
        each.name: [
            None if each.kind is each.KEYWORD_ONLY else position,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for position, each in enumerate(inspect.signature(function).parameters.values())
    }


def commands():
    main = typer.main.get_command(app)
    return {
        name: {
            flag: "required" if each.required else str(each.default)
            for each in command.params
            for flag in (*each.opts, *each.secondary_opts)
        }
        for name, command in {"gapline": main, **main.commands}.items()
    }


def workload_flags():
    script = "import gapline; gapline.Workload(lambda: {}, lambda: 0).main()"
    usage = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    return dict.fromkeys(re.findall(r"--[\w-]+", usage))


def configuration():
    schema = json.loads(resources.files("gapline.settings").joinpath("schema.json").read_bytes())
    return {
        "top": dict.fromkeys(schema["properties"]),
        "command": dict.fromkeys(schema["$defs"]["command"]["properties"]),
    }


def columns():
    trace = gapline.read(ROOT / "tests/traces/lines.sqlite.xz")
    diagnosis = gapline.diagnose(trace)
    findings = "pattern range location count saving_ns alone_ns wall_ns other_locations"
    findings += " step_ns step_saving_ns rank fix step_low_ns step_high_ns"
    ranges = "range instances wall_ns busy_ns replayed_ns trusted saving_ns"
    return {name: trace[name].dtypes.astype(str).to_dict() for name in trace} | {
        f"diagnosis.{name}": {column: None for column in documented.split() if column in getattr(diagnosis, name)}
        for name, documented in (("findings", findings), ("ranges", ranges))
    }


PARTS = {
    "names": lambda: {name: hasattr(gapline, name) for name in gapline.__all__},
    "functions": lambda: {name: arguments(name) for name in FUNCTIONS},
    "commands": commands,
    "workload flags": workload_flags,
    "configuration": configuration,
    "columns": columns,
    "health checks": lambda: dict.fromkeys(health.CHECKS),
    "causes of gaps": lambda: dict.fromkeys(gaps.CAUSES),
}

if __name__ == "__main__":
    print(json.dumps({name: describe() for name, describe in PARTS.items()}, indent=1))
