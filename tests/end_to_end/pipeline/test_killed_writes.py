import signal
import subprocess
import sys
import time

from gapline.base import files

WRITER = """
import itertools, pathlib, sys
from gapline.base import files
for version in itertools.count():
    files.write_folder(pathlib.Path(sys.argv[1]), {name: str(version) * 50_000 for name in "abc"})
"""


def test_a_folder_is_whole_wherever_its_writer_is_killed(tmp_path):
    folder = tmp_path / "recording"
    for attempt in range(8):
        before = folder.exists() and folder.stat().st_ino
        writer = subprocess.Popen([sys.executable, "-c", WRITER, folder])
        while not folder.exists() or folder.stat().st_ino == before:
            assert writer.poll() is None
        time.sleep(attempt * 0.0013)
        writer.send_signal(signal.SIGKILL)
        writer.wait()
        found = files.read_folder(folder)
        assert list(found) == ["a", "b", "c"]
        assert len(set(found.values())) == 1
    files.write_folder(folder, {"a": "last"})
    assert [path.name for path in tmp_path.iterdir()] == ["recording"]
