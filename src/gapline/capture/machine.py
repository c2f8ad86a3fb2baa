"""What a recording says about the machine, and what it must not."""

import getpass
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gapline.capture import driver, nsys

_PATH = re.compile(r"""(?<![\w.])(?:~|[A-Za-z]:|\.\.?)?(?:[/\\][^\s/\\'"]+)+[/\\]?""")
_QUOTED_PATH = re.compile(r"""(['"])(?:~|[A-Za-z]:|\.\.?)?[/\\][^'"]*\1""")
_SHORTEST_SECRET = 6


def _cpu() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.machine()


def describe() -> dict[str, str]:
    gpu = driver.first_gpu()
    return {
        "gpu": gpu.name if gpu else "",
        "driver": gpu.driver if gpu else "",
        "cuda": "{}.{}".format(*gpu.cuda) if gpu else "",
        "cpu": _cpu(),
        "python": platform.python_version(),
        "nsys": nsys.version(),
    }


def redact(text: str, command: Sequence[str] = ()) -> str:
    """An error's text that can be published: with no variable's value, argument, path, or host's or user's name."""
    parts = {part for word in command[1:] for part in (word, *re.split(r"""[\s='";]+""", word))}
    values = {*os.environ.values(), *(part for part in parts if not part.endswith(".py"))}
    hidden = [str(Path.cwd()), *(value for value in values if len(value) >= _SHORTEST_SECRET)]
    text = _QUOTED_PATH.sub("<path>", text)
    for value in sorted(hidden, key=len, reverse=True):
        for part in filter(str.strip, value.splitlines()):  # an error is cut to its first line
            text = text.replace(part, "/…" if part.startswith("/") else "<hidden>")
    text = _PATH.sub("<path>", text)
    names = {platform.node(), platform.node().partition(".")[0]}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    for name in sorted(filter(None, names), key=len, reverse=True):
        text = re.sub(rf"\b{re.escape(name)}\b", "<hidden>", text)
    return text
