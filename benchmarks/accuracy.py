"""Scores `gapline report` on whole programs, against what their fixes save with no profiler.

    python benchmarks/accuracy.py tests/traces/held-out

The folder has NAME.sqlite.xz for each row of its truth.csv: program, pattern, lines, slow_ms and fixed_ms. A cause
is right if one of the first three findings has its pattern and one of its lines. With no such finding at all, the
predicted saving counts as 0.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

PROGRAMS = Path(__file__).with_name("programs") / "held_out"


def findings(trace: Path) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as out:
        options = ["--out", out, "--source", str(PROGRAMS)]
        subprocess.run([sys.executable, "-m", "gapline", "report", trace, *options], check=True, capture_output=True)
        return pd.read_csv(Path(out, "findings.csv"), dtype={"location": str})


def score(truth: dict[Any, Any], folder: Path) -> dict[str, Any]:
    found = findings(folder / f"{truth['program']}.sqlite.xz")
    lines = tuple(f"{truth['program']}.py:{line}" for line in truth["lines"].split())
    right = (found["pattern"] == truth["pattern"]) & found["location"].fillna("").str.endswith(lines)
    low, predicted, high = found[right][["step_low_ns", "step_saving_ns", "step_high_ns"]].sum() / 1e6
    measured = truth["slow_ms"] - truth["fixed_ms"]
    return {
        **{name: truth[name] for name in ("program", "pattern", "slow_ms")},
        "right": right[:3].any(),
        "measured_ms": measured,
        "predicted_ms": predicted,
        "error": (predicted - measured) / truth["slow_ms"],
        "in_range": low <= measured <= high,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    truths = pd.read_csv(folder / "truth.csv", dtype={"lines": str}).dropna(subset="pattern")
    scores = pd.DataFrame([score(truth, folder) for truth in truths.to_dict("records")])
    print(scores.to_string(index=False, float_format="{:.2f}".format, formatters={"error": "{:+.1%}".format}))
    errors = scores["error"].abs()
    print(f"\nRight cause and line: {scores['right'].sum()} of {len(scores)}")
    print(f"Error as a share of the step: median {errors.median():.1%}, worst {errors.max():.1%}")
    print(f"Measured saving within the likely range: {scores['in_range'].sum()}")


if __name__ == "__main__":
    main()
