import pytest

from gapline.base.prose import Span, Text, code, join, link, listing, say


def test_markup_in_a_template_styles_its_words_and_values():
    said = say("**Call `{}` {n:,} times**, in {where}.", "f", n=1200, where=code("a.py"))
    assert said.spans == (
        Span("Call ", strong=True),
        Span("f", code=True, strong=True),
        Span(" 1,200 times", strong=True),
        Span(", in "),
        Span("a.py", code=True),
        Span("."),
    )
    assert str(said) == "Call f 1,200 times, in a.py."


@pytest.mark.parametrize("value", ["`x`", "**x**", "{}", "{0.__class__}", "`"])
def test_a_value_is_never_markup(value):
    assert say("<{}>", value).spans == (Span(f"<{value}>"),)


def test_stars_in_code_and_doubled_braces_stay_as_they_are():
    assert say("`f(**{{}})`").spans == (Span("f(**{})", code=True),)


def test_markup_that_is_left_open_is_an_error():
    with pytest.raises(ValueError, match="not closed"):
        say("**half")


@pytest.mark.parametrize(
    ("items", "said"), [([], ""), (["a"], "a"), (["a", "", "b"], "a and b"), (["a", code("b"), "c"], "a, b and c")]
)
def test_listing(items, said):
    assert str(listing(items)) == said


def test_empty_parts_leave_no_separator():
    assert not join(["", code(" "), Text()])
    assert join([link("a", "a.md"), "", "b"], ", ").spans == (Span("a", link="a.md"), Span(", b"))
