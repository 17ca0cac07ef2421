"""A quick run of the team's simulation.

For a long one: PYTHONPATH=tests python -m support.simulation team 0 1000
"""

import pytest
from support.simulation import team


@pytest.mark.parametrize("seed", range(3))
def test_history(seed):
    team.play(seed)
