"""Checked with cmark-gfm, the parser that GitHub uses."""

import csv
import html
import re
from xml.etree import ElementTree

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st
from support.machine import run
from support.reports import report_on, waiting

from gapline.base.prose import code, join, plain, say
from gapline.base.text import spreadsheet, terminal
from gapline.render.files import report_files
from gapline.render.markdown import markdown
from gapline.render.terminal import summary
from gapline.report.blocks import bullets, column, heading, page, table, warning

HOSTILE = "=1+1 | <b>bold</b> `x` [link](y) </svg> @octocat\nnext\x1b[31m"
PIECES = [
    *"\\`|*_[]()<>&~$#!@:-+=. a1\n\t",
    *("```", "\\|", "<b>", "<!--", "&amp;", "1. ", "    ", "[x](y)", "[^1]", "[ ] ", "---", "é中", "\u00a0"),
    *("www.a.com", "http://a.com", "a@b.com", "mailto:", "@octocat", "#12", ":smile:", "$x$", "\x1b[31m", "\u202e"),
]
names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join).filter(str.strip)
many = settings(max_examples=300, derandomize=True, deadline=None)


def render(text):
    return cmarkgfm.github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES)


# How to put words somewhere, and all the HTML that may come of it.
PLACES = [
    (lambda text: text, "<p>(.*)</p>"),
    (lambda text: heading(2, text), "<h2>(.*)</h2>"),
    (lambda text: bullets([text]), "<ul>\n<li>(.*)</li>\n</ul>"),
    (warning, "<blockquote>\n<p>.!WARNING.\n(.*)</p>\n</blockquote>"),
    (lambda text: say("**{}**", text), "<p>\\s*<strong>(.*)</strong>\\s*</p>"),
    (
        lambda text: table(column("a", [text]), column("b", ["end"])),
        "(?s:.*)<tbody>\n<tr>\n<td>(.*)</td>\n<td>end</td>\n</tr>\n</tbody>\n</table>",
    ),
]


def shown_in(place, text):
    block, expected = place
    return re.fullmatch(expected + "\n", render(markdown(page(block(text)))))[1]


@many
@given(names, st.sampled_from(PLACES))
def test_code_shows_exactly_the_name(name, place):
    shown = re.fullmatch("<code>([^<]*)</code>", shown_in(place, code(name)))
    assert html.unescape(shown[1]) == terminal(name)


@many
@given(st.lists(st.builds(plain, names) | st.builds(code, names), min_size=1, max_size=3), st.sampled_from(PLACES))
def test_words_and_code_side_by_side_show_as_they_are_with_nothing_for_github_to_link(parts, place):
    text = join(parts, "")
    shown = shown_in(place, text)
    assert not re.search(r"<|@\w|#\d|:smile:|\$", re.sub("<code>[^<]*</code>", " ", shown))
    assert html.unescape(re.sub("</?code>", "", shown)).split() == terminal(str(text)).split()


def test_ordinary_prose_is_left_readable():
    assert markdown(page("13.0 on an RTX 4060 Ti (8 GB): fine")) == "13.0 on an RTX 4060 Ti (8 GB): fine\n"


def test_in_every_format_of_a_report(tmp_path):
    report = report_on(run(waiting, HOSTILE, f"{HOSTILE}:1").export.read(tmp_path), name=HOSTILE)
    files = report_files(report)
    shown = render(files["report.md"])
    assert "bold" in shown
    assert not re.search("bold|octocat|link", re.sub("<code>[^<]*</code>", "", shown))
    assert next(csv.DictReader(files["findings.csv"].splitlines(keepends=True)))["range"] == f"'{HOSTILE}"
    assert any("<b>bold</b>" in text for text in ElementTree.fromstring(files["timeline.svg"]).itertext())
    assert "bold" in summary(report) and not re.search("\x1b|\nnext", summary(report))


def test_the_terminal_gets_no_control_character():
    assert terminal("a\x1b]0;x\x07\r\n\x9b\u202eé\udcff") == r"a\x1b]0;x\x07\r\n\x9b\u202eé\udcff"


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\rx", "\u00a0=1", "\uff1d1", '"=1'])
def test_a_formula_is_marked_as_text(name):
    assert spreadsheet(name).startswith("'")


def test_no_formula_after_a_semicolon_and_no_mark_on_plain_names():
    assert [spreadsheet(name) for name in ("a;=1", "a-b=c", "a > b", "")] == ["a;'=1", "a-b=c", "a > b", ""]
