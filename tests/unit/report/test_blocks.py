"""Tables that add up, excerpts and diffs, in markdown, HTML and the terminal."""

import re
from xml.etree import ElementTree

import cmarkgfm
import pytest

from gapline.base.prose import say
from gapline.render.html import html_fragment
from gapline.render.markdown import markdown
from gapline.render.terminal import plain_text
from gapline.report.blocks import column, excerpt, page, parts, table, unified_diff

SOURCE = "".join(f"\tline_{number}()\r\n" for number in range(10, 30))
DIFF = "--- a/q.sql\n+++ b/q.sql\n@@ -1,2 +1,2 @@\n--- a comment\n+++ another\n kept\n--- a/b.py\n+++ b/b.py\n"


def html_of(block):
    return ElementTree.fromstring(html_fragment(page(block)))


def test_a_table_of_parts_ends_in_the_rest_and_the_total():
    block = table(
        column("Kernel", "ab"), parts("Time", [5e6, 3e6], "time", 1e7), column("Mean", [1, 2], "count"), top_of=7
    )
    expected = [["a", "5.00", "1"], ["b", "3.00", "2"], ["The rest", "2.00"], ["Total", "10.0"]]
    assert [re.split("  +", line) for line in plain_text(page(block)).split("\n")[1:]] == expected
    assert markdown(page(block)).endswith("| The rest | 2.00 |  |\n| **Total** | 10.0 |  |\n")
    assert [list(row.itertext()) for row in html_of(block).find(".//tfoot")] == expected[2:]


def test_a_table_adds_up_where_markdown_folds_its_later_rows():
    text = markdown(page(table(column("Name", map(str, range(50))), parts("Runs", [2] * 50, "count"), top_of=50)))
    assert text.partition("<details>")[0].endswith("| 7 | 2 |\n| The rest | 84 |\n| **Total** | 100 |\n\n")


def test_an_excerpt_has_each_note_under_its_line():
    block = excerpt("a.py", SOURCE, {11: [say("Use `x`.")], 20: ["One.", "Two."]}, first_line=10)

    def lines(first, last):
        return [f"{number}  line_{number}()" for number in range(first, last + 1)]

    first, second = (
        [*lines(10, 11), "    # ^ Use `x`.", *lines(12, 14)],
        [*lines(17, 20), "    # ^ One.", "    # ^ Two."],
    )
    text = "\n".join(["# a.py", *first, " ⋮", *second, *lines(21, 23)])
    assert plain_text(page(block)) == text
    assert markdown(page(block)) == f"```python\n{text}\n```\n"
    noted = [list(row.itertext()) for row in html_of(block).iter("tr") if "noted" in row.get("class", "")]
    assert noted == [["11", "line_11()", "Use ", "x", "."], ["20", "line_20()", "One.", "Two."]]
    assert excerpt("a.py", "", {1: ["The file is not at hand."]}) is None


def test_a_line_of_a_diff_that_looks_like_a_files_name_keeps_its_role():
    roles = [line.get("class") for line in html_of(unified_diff(DIFF))[0][0]]
    assert roles == ["file", "file", "hunk", "removed", "added", "kept", "file", "file"]
    assert plain_text(page(unified_diff(DIFF))) == DIFF.rstrip()


@pytest.mark.parametrize("make", [unified_diff, lambda text: excerpt(text, text, {1: [text]})])
def test_source_stays_text(make):
    block = make("````\n<img src=x>\x1b[2J\n```")
    assert "<img" not in cmarkgfm.github_flavored_markdown_to_html(markdown(page(block)), 1 << 17)  # raw HTML allowed
    assert html_of(block).find(".//img") is None and "<img src=x>" in "".join(html_of(block).itertext())
    assert "\x1b" not in plain_text(page(block))
