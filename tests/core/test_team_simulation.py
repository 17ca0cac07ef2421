"""A quick run of the team's simulation.

For a long one: python tests/core/team_simulation.py 0 1000
"""

import pytest
from support.simulation import team


@pytest.mark.parametrize("seed", range(3))
def test_history(seed):
    team.play(seed)
