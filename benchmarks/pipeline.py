"""The pipeline with no GPU, on a copy of this checkout: a full replay, a run with nothing to do, and the size on disk.

python benchmarks/pipeline.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
PARTS = ("config", "profiles", "recordings", "rules", "workloads")


def seconds(project: Path, cores: int) -> float:
    command = [sys.executable, "-m", "snakemake", "--cores", str(cores), "reports/all", "--config", "mode=replay"]
    start = time.perf_counter()
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    return time.perf_counter() - start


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
            ("Full replay, --cores 1 (s)", seconds(one, 1), 25),
            ("Full replay, --cores 2 (s)", seconds(two, 2), 25),
            ("Nothing to do, median of 5 (s)", median(seconds(one, 1) for _ in range(5)), 2),
            ("All recordings (MB)", sum(path.stat().st_size for path in recordings) / 1e6, 4),
        ]
    for name, value, target in figures:
        print(f"{name:32} {value:6.2f}   target {target:2}   {'met' if value <= target else 'MISSED'}")
    return any(value > target for _, value, target in figures)


if __name__ == "__main__":
    sys.exit(main())
