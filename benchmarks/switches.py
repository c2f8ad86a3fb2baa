"""How close `gapline try` comes to what the edit itself saves on the same host.

    python benchmarks/switches.py FOLDER 'COMMAND' 'FIXED COMMAND'

FOLDER is what `gapline run --steps` wrote for COMMAND. The fixed version takes turns with the switches.
"""

import argparse
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from unittest import mock

import gapline
from gapline.app import trial
from gapline.capture.interleaving import Program, Timings, time_programs
from gapline.render.trial import trial_summary
from gapline.report.trial import Saving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("command", type=shlex.split)
    parser.add_argument("fixed", type=shlex.split)
    parser.add_argument("--runs", type=int, default=4)
    options, edits = parser.parse_args(), []

    def with_the_edit(programs: Sequence[Program], runs: int, say: Callable[[str], None], **how: bool) -> list[Timings]:
        fixed = Program(options.fixed, Path(), programs[0].step_line)
        *timings, edited = time_programs([*programs, fixed], runs, say, **how)
        edits.append(edited.failure or Saving.between(timings[0].step_ns, edited.step_ns))
        return timings

    diagnosis = gapline.diagnose(gapline.read(options.folder / "trace.sqlite.xz"), source=".")
    with mock.patch.object(trial, "time_programs", with_the_edit):
        result = trial.try_switches(Program(options.command, Path()), diagnosis, options.runs, alone=False)
    print(trial_summary(result), "", *(f"The edit itself: {edit}" for edit in edits), sep="\n")


if __name__ == "__main__":
    main()
