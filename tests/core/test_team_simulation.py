"""A quick run of the team's simulation.

For a long one: python tests/core/team_simulation.py 0 1000
"""

import pytest
import team_simulation


@pytest.mark.parametrize("seed", range(3))
def test_history(seed):
    team_simulation.play(seed)
