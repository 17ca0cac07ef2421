"""A quick run of the sync simulation.

For a long one: PYTHONPATH=tests python -m support.simulation sync 0 10000
"""

import pytest
from support.simulation import sync


@pytest.mark.parametrize("seed", range(100))
def test_history(seed):
    sync.play(seed)


def test_a_seed_decides_the_whole_history():
    assert sync.play(1).story == sync.play(1).story
