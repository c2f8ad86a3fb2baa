import math
import random

import pytest

from gapline.base.statistics import across_processes, t_quantile


@pytest.mark.parametrize(
    ("confidence", "freedom", "published"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 3, 3.182), (0.99, 4, 4.604), (0.999, 9, 4.781), (0.95, 30, 2.042)],
)
def test_t_quantiles_equal_the_tables(confidence, freedom, published):
    assert t_quantile(confidence, freedom) == pytest.approx(published, abs=1e-3)


def test_the_interval_covers_the_truth_when_processes_differ_more_than_samples():
    rng, covered = random.Random(1), 0
    for _ in range(1000):
        offsets = [rng.lognormvariate(0, 0.2) for _ in range(3)]
        found = across_processes([[offset * rng.gauss(100, 1) for _ in range(5)] for offset in offsets])
        covered += found.low <= 100 <= found.high
    assert 920 <= covered <= 980


def test_one_process_gives_no_interval():
    found = across_processes([[3, 1, 2]])
    assert found.median == 2
    assert math.isnan(found.low)
