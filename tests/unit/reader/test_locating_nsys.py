import pytest

from nsys_tidy.locate import locate


@pytest.fixture
def install(tmp_path, monkeypatch):
    for name in ("GAPLINE_NSYS", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr("sys.prefix", str(tmp_path / "environment"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def program(relative, mode=0o755):
        path = tmp_path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        return path

    return program


def test_the_named_one_wins_and_a_wrong_name_is_not_passed_over(install, monkeypatch):
    on_path, named = install("bin/nsys"), install("mine/nsys")
    assert locate() == on_path
    monkeypatch.setenv("GAPLINE_NSYS", str(named))
    assert locate() == named
    monkeypatch.setenv("GAPLINE_NSYS", str(named.parent))
    assert locate() is None


def test_the_newest_that_can_run_inside_nsight_compute(install, tmp_path, monkeypatch):
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path))
    install("nsight-compute-2025.9.0/host/target-linux-x64/nsys")
    newest = install("nsight-compute-2025.10.0/host/target-linux-x64/nsys")
    install("nsight-compute-2026.1.0/host/target-linux-x64/nsys", 0o644)
    assert locate() == newest


def test_beside_the_ncu_on_the_path(install, tmp_path):
    nsys = install("anywhere/host/target-linux-x64/nsys")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ncu").symlink_to(install("anywhere/ncu"))
    assert locate() == nsys


def test_a_wrapper_that_does_not_work_is_passed_over(install, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    wrapper, real = install("bin/nsys"), install("nsight-compute-2025.3.1/host/target-linux-x64/nsys")
    wrapper.write_text("#!/absent/shell\n")
    assert locate() == real
