"""What the rules for a folder of ranks need to know of it."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from gapline.base.errors import GaplineError, exit_on_error


@cache
def members(folder: str) -> dict[str, list[Path]]:
    """The traces by the name of the folder's entry that is one, or that holds them."""
    from gapline.store.trace_folders import traces_in  # slow to load, and few runs need it

    found = defaultdict(list)
    with exit_on_error():
        if not Path(folder).is_dir():
            raise GaplineError(f"{folder} is not a folder. Name one in the project with a trace a rank, or link it.")
        for path in traces_in(Path(folder))[0]:
            if path == Path(folder):
                raise GaplineError(f"{folder} holds tables, which need no parsing. Run `gapline report` on it.")
            found[path.relative_to(folder).parts[0]].append(path)
    return found


def traces_of(folder: str, member: str) -> list[str]:
    return list(map(str, members(folder)[member]))
