"""What stops a run before its first job. A stand-in for the driver says that there is a GPU."""

import pytest
from support.projects import new_project, snakemake
from support.scripts import write_workload

from gapline.base import files

PRELUDE = """\
import sys
from gapline.capture import driver
driver.first_gpu = lambda: driver.Gpu("Card", "0", 1, "8.6", (12, 4), "550")
sys.modules["cupy"] = None
"""


@pytest.fixture
def project(tmp_path):
    project = new_project(tmp_path / "project")
    files.write(project / "Snakefile", PRELUDE + (project / "Snakefile").read_text())
    files.write(project / "config/config.yaml", "commands: {hello: echo}")
    write_workload(project / "workloads/double.py")
    return project


def test_a_gpu_with_no_nsys_is_an_error_and_no_replay(project):
    done = snakemake(project, env={"GAPLINE_NSYS": "/nowhere/nsys"})
    assert done.returncode == 2
    assert "GAPLINE_NSYS names /nowhere/nsys, which is not a program. Run gapline doctor --install-nsys" in done.stdout
    assert not (project / "reports").exists()


@pytest.mark.nsys
def test_only_harness_workloads_need_cupy(project):
    done = snakemake(project)
    assert done.returncode == 2
    assert "CuPy is not installed. Install gapline again with [cuda12]" in done.stdout
    assert snakemake(project, "results/hello/profiled").returncode == 0
