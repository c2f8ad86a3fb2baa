"""Checked with cmark-gfm, the parser that GitHub uses."""

import html
import re

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import given, settings
from hypothesis import strategies as st

from gapline.base.text import code, prose, spreadsheet, terminal
from gapline.render import markdown

PIECES = [
    *"\\`|*_[]()<>&~$#!@:-+=. a1\n\t",
    *("```", "\\|", "<b>", "<!--", "&amp;", "1. ", "    ", "[x](y)", "[^1]", "[ ] ", "---", "é中", "\u00a0"),
    *("www.a.com", "http://a.com", "a@b.com", "mailto:", "@octocat", "#12", ":smile:", "$x$", "\x1b[31m", "\u202e"),
]
names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=7).map("".join).filter(str.strip)
many = settings(max_examples=500, derandomize=True, deadline=None)


def render(page):
    return cmarkgfm.github_flavored_markdown_to_html(page, Options.CMARK_OPT_UNSAFE | Options.CMARK_OPT_FOOTNOTES)


def in_a_cell(text):
    cells = re.findall("<td>(.*)</td>", render(markdown.table(["a", "b"], [[text, "end"]])))
    assert cells[1:] == ["end"]
    return cells[0]


def as_a_paragraph(text):
    return re.fullmatch("<p>(.*)</p>\n", render(text))[1]


@many
@given(names, st.sampled_from([in_a_cell, as_a_paragraph]))
def test_code_shows_exactly_the_name(name, place):
    shown = re.fullmatch("<code>([^<]*)</code>", place(code(name)))
    assert html.unescape(shown[1]) == terminal(name)


@many
@given(names, st.sampled_from([in_a_cell, as_a_paragraph]))
def test_prose_shows_the_words_and_nothing_for_github_to_link(name, place):
    shown = place(prose(name))
    assert not re.search(r"<|@\w|#\d|:smile:|\$", re.sub("<code>[^<]*</code>", " ", shown))
    assert html.unescape(re.sub("</?code>", "", shown)).split() == terminal(name).split()


def test_ordinary_prose_is_left_readable():
    assert prose("13.0 on an RTX 4060 Ti (8 GB): fine") == "13.0 on an RTX 4060 Ti (8 GB): fine"


def test_the_terminal_gets_no_control_character():
    assert terminal("a\x1b]0;x\x07\r\n\x9b\u202eé\udcff") == r"a\x1b]0;x\x07\r\n\x9b\u202eé\udcff"


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\rx", "\u00a0=1", "\uff1d1", '"=1'])
def test_a_formula_is_marked_as_text(name):
    assert spreadsheet(name).startswith("'")


def test_no_formula_after_a_semicolon_and_no_mark_on_plain_names():
    assert [spreadsheet(name) for name in ("a;=1", "a-b=c", "a > b", "")] == ["a;'=1", "a-b=c", "a > b", ""]
