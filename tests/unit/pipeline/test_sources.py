import pytest

from gapline import GaplineError
from gapline.pipeline.project import Project


@pytest.fixture
def folder(tmp_path):
    files = {
        "blur.py": 'from _tools.launch import go\nimport _plain\ngo("blur.cu", "no such.file", "../secret.txt")',
        "blur.cu": '#include "_tile.cuh"\n#include <cub/cub.cuh>',
        "_tile.cuh": "",
        "_plain.py": "",
        "_tools/__init__.py": "",
        "_tools/launch.py": "from . import grid",
        "_tools/grid.py": "",
        "other.py": "def broken(",
        "other.cu": "",
        "../secret.txt": "",
    }
    for name, text in files.items():
        (tmp_path / "workloads" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "workloads" / name).write_text(text + "\n")
    return tmp_path


def test_a_workload_is_made_of_what_it_imports_names_and_includes(folder):
    workloads = Project(folder).workloads
    assert list(workloads) == ["blur", "other"]
    assert set(workloads["blur"].hashes) == {
        *("blur.py", "blur.cu", "_tile.cuh", "_plain.py"),
        *("_tools/__init__.py", "_tools/launch.py", "_tools/grid.py"),
    }
    assert list(workloads["other"].hashes) == ["other.py"]


def test_content_counts_and_line_endings_do_not(folder):
    before = Project(folder).workloads["blur"].hashes
    (folder / "workloads/_tile.cuh").write_bytes(b"\r\n")
    assert Project(folder).workloads["blur"].hashes == before
    (folder / "workloads/_tile.cuh").write_text("int tile;")
    assert Project(folder).workloads["blur"].hashes != before


@pytest.mark.parametrize("name", ["all", "README", "block_sweeps", "a b", "$(x)", "{name}"])
def test_a_name_that_cannot_be_a_target_is_refused(folder, name):
    (folder / "workloads" / f"{name}.py").touch()
    with pytest.raises(GaplineError, match="Rename"):
        _ = Project(folder).workloads
