"""What `gapline diff` prints."""

import json

from gapline.compare.result import Diff
from gapline.render.markdown import markdown
from gapline.report.diff.comment import comment
from gapline.report.diff.data import as_data

_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters
_MOST_ROWS = 256


def as_markdown(diff: Diff) -> str:
    most = _MOST_ROWS
    while len(text := markdown(comment(diff, most))) > _LONGEST_COMMENT and most > 1:
        most //= 2
    return text


def as_json(diff: Diff) -> str:
    return json.dumps(as_data(diff), indent=1, allow_nan=False) + "\n"
