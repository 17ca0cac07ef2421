"""A quick run of the simulation of branches.

For a long one: PYTHONPATH=tests python -m support.simulation branches 0 200
"""

import pytest
from support.simulation import branches


@pytest.mark.parametrize("seed", [0, 1, 2, 28])
def test_history(seed):
    counts = branches.play(seed).counts
    assert counts["summaries shown"] and any("merged by" in name for name in counts)
