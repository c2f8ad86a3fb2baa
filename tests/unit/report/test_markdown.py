import math

from gapline.base.prose import code, link, say
from gapline.render.markdown import markdown
from gapline.report.blocks import Figure, bullets, column, folded, heading, page, table, warning
from gapline.report.charts import Bars

EVERY_BLOCK = """\
## `a_b` **c**

[There](other.md#a_b-c), as in `a_b`.

> [!WARNING]
> Mind it.

- One.

![Bars](figures/a%20b.svg)

<details>
<summary>More</summary>

| Name | Time (µs) | Interval (µs) | Mean | Share | Change | Speed |
| --- | --: | --: | --: | --: | --: | --: |
| `x\\|y` | 1,500 | 1,400 to 1,600 | 1.50 ms | 50% | +10% | 1/20.0 |
| z | 20.0 | – | 20.0 µs | 0.0% | −2.0% | 2.00 |
| w | 30.0 | – | none | – |  | 1.00 |

</details>
"""


def test_every_block():
    numbers = table(
        column("Name", [code("x|y"), "z", "w"]),
        column("Empty", ["", None, math.nan]),
        column("Time", [1.5e6, 2e4, 3e4], "time"),
        column("Interval", [(1.4e6, 1.6e6), (math.nan, 1), None], "time"),
        column("Mean", [1.5e6, 2e4, "none"], "duration"),
        column("Share", [0.5, 0, math.nan], "share"),
        column("Change", [0.1, -0.02, ""], "change"),
        column("Speed", [0.05, 2, 1], "speed"),
    )
    blocks = page(
        heading(2, say("`a_b` **c**")),
        say("{}, as in `a_b`.", link("There", "other.md#a_b c")),
        [False, None, "", warning("Mind it."), bullets(["One.", ""]), bullets([]), folded("Nothing", table())],
        Figure("figures/a b", "Bars", Bars(())),
        folded("More", numbers),
    )
    assert markdown(blocks) == EVERY_BLOCK


def test_only_the_later_rows_of_a_long_ranking_are_folded():
    def shown(rows, top_of):
        text = markdown(page(table(column("n", range(rows), "count"), top_of=top_of)))
        return len(text.partition("<details>")[0].split("|\n")) - 3

    assert [shown(10, 10), shown(11, 500), shown(30, 0)] == [10, 8, 30]
    assert "The next 25, of 500 rows" in markdown(page(table(column("n", range(200), "count"), top_of=500)))
