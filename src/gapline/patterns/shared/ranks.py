"""Words for who waits for whom."""

import pandas as pd

from gapline.base.prose import Text, listing_of_some, say
from gapline.base.units import duration
from gapline.trace.ranks import stragglers

_MOST_NAMED = 8


def who_waits(ranks: pd.DataFrame, unit: str) -> Text:
    """From a `time_by_rank`."""
    late = stragglers(ranks)
    waited = duration(ranks["held_ns"][~ranks["rank"].isin(late)].median())
    if not late:
        return say("No rank is late steadily: each waits for whichever is last, for about {}{}.", waited, unit)
    return say("The other ranks wait about {}{} for {}.", waited, unit, ranks_named(late))


def ranks_named(ranks: list[int]) -> Text:
    return say("rank{} {}", "s" * (len(ranks) > 1), listing_of_some([*map(str, ranks)], _MOST_NAMED))
