from dataclasses import replace
from pathlib import Path

import pytest
from support.command import run_gapline

from gapline.app.doctor import install, packages, profiler, system
from gapline.capture import nsys
from gapline.capture.driver import Gpu
from nsys_tidy.locate import locate, own_prefix

TRACES = Path(__file__).parents[2] / "traces"
CARD = Gpu("RTX 3060", "0" * 32, 12 << 30, "8.6", (12, 4), "550.54")
MOUNTS = "/dev/sdc / ext4 rw 0 0\nC:\\134 /mnt/c 9p rw,aname=drvfs 0 0\nD:\\134 /my\\040data 9p rw 0 0\n"


def by_name(checks):
    return {check.name: check for check in checks}


@pytest.mark.nsys
def test_it_ends_with_a_real_capture(capsys):
    done = run_gapline(capsys, "doctor")
    assert done.code == 0, done.out
    assert done.out.splitlines()[-2].startswith("ok    capture")


def test_an_nsys_that_is_not_there_is_a_failure_with_a_hint(capsys, monkeypatch):
    monkeypatch.setenv("GAPLINE_NSYS", "/nowhere/nsys")
    done = run_gapline(capsys, "doctor")
    assert done.code == 2
    assert "GAPLINE_NSYS names /nowhere/nsys" in done.out
    assert "gapline doctor --install-nsys" in done.out


@pytest.mark.nsys
def test_nsys_is_held_against_the_driver_and_libdw(monkeypatch):
    assert by_name(profiler.tools(replace(CARD, cuda=(12, 0))))["nsys's age"].status == "ok"
    monkeypatch.setattr(nsys, "has_libdw", lambda: False)
    checks = by_name(profiler.tools(replace(CARD, cuda=(99, 0))))
    assert (checks["nsys's age"].status, checks["libdw"].status) == ("warn", "fail")
    assert "apt install libdw1" in checks["libdw"].hint


@pytest.mark.parametrize(
    ("installed", "gpu", "name", "status", "hint"),
    [
        ({"cupy-cuda12x": "14.0"}, CARD, "CuPy", "ok", ""),
        ({"cupy-cuda12x": "14.0"}, replace(CARD, cuda=(13, 0)), "CuPy", "ok", ""),
        ({"cupy-cuda13x": "14.0"}, CARD, "CuPy", "fail", "[cuda12]"),
        ({"cupy-cuda13x": "14.0"}, replace(CARD, cuda=(13, 0), capability="6.1"), "CuPy", "fail", "[cuda12]"),
        ({"cupy-cuda12x": "14.0", "cupy": "13.0"}, CARD, "CuPy", "fail", "pip uninstall cupy cupy-cuda12x"),
        ({}, CARD, "CuPy", "warn", "[cuda12]"),
        ({"numba-cuda": "0.30.4", "numpy": "2.5.0"}, CARD, "numba-cuda", "fail", "numpy<2.5"),
        ({"numba-cuda": "0.30.4", "numpy": "2.4.6"}, CARD, "numba-cuda", "ok", ""),
    ],
)
def test_packages_must_suit_the_driver_and_each_other(monkeypatch, installed, gpu, name, status, hint):
    monkeypatch.setattr(packages, "installed", installed.get)
    check = by_name(packages.versions(gpu))[name]
    assert check.status == status
    assert hint in check.hint


def test_an_old_driver_fails_and_a_small_card_warns():
    checks = by_name(system.gpu(replace(CARD, cuda=(11, 8), memory_bytes=2 << 30)))
    assert (checks["driver"].status, checks["GPU"].status) == ("fail", "warn")


@pytest.mark.parametrize(
    ("folder", "status"), [("/mnt/c/Users/me", "warn"), ("/my data/x", "warn"), ("/home/me", "ok"), ("/mnt/cc", "ok")]
)
def test_a_project_on_a_windows_drive_gets_a_warning(tmp_path, folder, status):
    (tmp_path / "mounts").write_text(MOUNTS)
    assert [check.status for check in system.wsl(Path(folder), tmp_path / "mounts")] == [status]


@pytest.mark.parametrize(("wsl", "hint"), [(True, "CuptiUseRawGpuTimestamps=false"), (False, "newer Nsight Systems")])
def test_a_launch_with_no_kernel_gets_the_hint_for_its_system(monkeypatch, wsl, hint):
    monkeypatch.setattr(system, "is_wsl", lambda: wsl)
    check = profiler.judge(TRACES / "killed.sqlite.xz", gpu=True)
    assert check.status == "fail"
    assert hint in check.hint
    assert profiler.judge(TRACES / "multi.sqlite.xz", gpu=True).status == "ok"


@pytest.mark.nsys
def test_the_age_of_nsys_is_found_behind_a_wrapper(tmp_path):
    wrapper = tmp_path / "nsys"
    wrapper.write_text(f'#!/bin/sh\nexec "{locate()}" "$@"\n')
    wrapper.chmod(0o755)
    assert profiler.newest_cuda(wrapper) == profiler.newest_cuda(locate()) >= (12, 0)


@pytest.mark.nsys
def test_nsys_is_installed_for_the_user_and_then_found(tmp_path, monkeypatch, capsys):
    """The download is stood in for by a link to this machine's nsys."""
    real, asked = locate(), []

    async def fetch(packages, prefix, cache):
        asked.append(packages[0])
        if len(asked) > 2:
            raise ConnectionError("no route")
        (prefix / "nsight-compute-1/host").mkdir(parents=True)
        (prefix / "nsight-compute-1/host/target-linux-x64").symlink_to(real.parent)

    monkeypatch.setattr(install, "_fetch", fetch)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("GAPLINE_NSYS", raising=False)
    for cuda in ((12, 4), (13, 2)):
        install.install_nsys(replace(CARD, cuda=cuda))
    assert ["==" in package for package in asked] == [True, False], "a newer driver gets the newest"
    done = run_gapline(capsys, "doctor", "--install-nsys")
    assert (done.code, "could not be installed (no route)" in done.err) == (2, True)
    assert locate().is_relative_to(own_prefix())
    assert [path.name for path in own_prefix().parent.iterdir()] == ["nsys"]
