"""A quick run of the sync simulation.

For a long one: python tests/core/simulation.py 0 10000
"""

import pytest
import simulation


@pytest.mark.parametrize("seed", range(100))
def test_history(seed):
    simulation.play(seed)


def test_a_seed_decides_the_whole_history():
    assert simulation.play(1).story == simulation.play(1).story
