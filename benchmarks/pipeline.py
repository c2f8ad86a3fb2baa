"""The pipeline with no GPU, on a copy of this checkout: a full replay, a run with nothing to do, and the size on disk.

python benchmarks/pipeline.py
"""

import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tables import Cost, medians, verdict

ROOT = Path(__file__).parents[1]
PARTS = ("config", "profiles", "recordings", "rules", "workloads")


def replay(project: Path, cores: int, runs: int = 1) -> Cost:
    command = [sys.executable, "-m", "snakemake", "--cores", str(cores), "reports/all", "--config", "mode=replay"]
    with chdir(project):
        return medians([command], runs)[0]


def fresh_copy(folder: Path) -> Path:
    for part in PARTS:
        shutil.copytree(ROOT / part, folder / part)
    shutil.copy(ROOT / "Snakefile", folder)
    return folder


def main() -> int:
    recordings = list((ROOT / "recordings").glob("*/*"))
    with tempfile.TemporaryDirectory() as scratch:
        one, two = fresh_copy(Path(scratch, "one")), fresh_copy(Path(scratch, "two"))
        figures = [
            ("Full replay, --cores 1", replay(one, 1), 25),
            ("Full replay, --cores 2", replay(two, 2), 25),
            ("Nothing to do, median of 5", replay(one, 1, runs=5), 2),
        ]
    met = [verdict(f"{name:28} {cost}, target {target} s", cost.wall <= target) for name, cost, target in figures]
    megabytes = sum(path.stat().st_size for path in recordings) / 1e6
    met.append(verdict(f"All recordings take {megabytes:.2f} MB, target 4", megabytes <= 4))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
