import random

import pytest

from gapline.base.verdict import Change, Noise, compare, confidence_of_each, with_interval


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (Change(0.05, 0.01, 0.09), "slower"),
        (Change(-0.05, -0.09, -0.01), "faster"),
        (Change(0.005, 0.004, 0.006), "same"),
        (Change(0.012, -0.003, 0.027), "same"),
        (Change(0.0, -0.2, 0.25), "inconclusive"),
        (Change(0.07, -0.01, 0.15), "inconclusive"),
    ],
)
def test_the_four_verdicts(change, verdict):
    assert change.verdict() == verdict


def test_a_sure_change_below_the_smallest_is_the_same():
    assert [Change(0.05, 0.04, 0.06).verdict(smallest) for smallest in (0.03, 0.1)] == ["slower", "same"]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("count", [2, 3, 6, 10, 15, 45])
def test_the_interval_holds_the_truth_19_times_in_20(count, paired):
    rng, held = random.Random(count), 0
    for _ in range(600):
        base, head = ([time * rng.lognormvariate(0, 0.1) for _ in range(count)] for time in (100, 120))
        change = compare(base, head, paired=paired)
        held += change.low <= 0.2 <= change.high
    assert 0.92 <= held / 600 <= 0.99


def test_turns_cancel_a_drift_that_both_versions_share():
    base = [100, 150, 210, 130]
    head = [time * factor for time, factor in zip(base, (0.9, 0.91, 0.89, 0.9), strict=True)]
    assert [compare(base, head, paired=paired).verdict() for paired in (True, False)] == ["faster", "inconclusive"]


def test_swapping_the_sides_mirrors_the_change():
    there, back = compare([10, 11, 12], [15, 17, 16, 18]), compare([15, 17, 16, 18], [10, 11, 12])
    assert [1 / (1 + share) - 1 for share in there] == pytest.approx([back.estimate, back.high, back.low])


def test_a_stray_sample_among_many_changes_nothing():
    assert compare([100] * 14 + [900], [100] * 15) == (0, 0, 0)


@pytest.mark.parametrize("paired", [False, True])
def test_one_sample_decides_nothing(paired):
    assert compare([100], [900], paired=paired).verdict() == "inconclusive"


def test_what_is_the_same_is_never_much_slower_however_noisy():
    rng, ties = random.Random(0), []
    for _ in range(500):
        spread, slowdown = rng.choice([0.002, 0.02, 0.2]), rng.uniform(1, 1.1)
        change = compare(*([time * rng.lognormvariate(0, spread) for _ in range(15)] for time in (1, slowdown)))
        ties += [change.estimate] * (change.verdict() == "same")
    assert 0 < max(ties) <= 0.03


def test_intervals_widen_with_their_number():
    margins = [with_interval(0, [Noise(1e-6)], confidence_of_each(0.99, count)).high for count in (1, 10, 1000)]
    assert margins == pytest.approx([2.58e-6, 3.29e-6, 4.42e-6], rel=0.002)
