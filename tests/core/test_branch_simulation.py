"""A quick run of the simulation of branches.

For a long one: python tests/core/branch_simulation.py 0 200
"""

import pytest
from support.simulation import branches


@pytest.mark.parametrize("seed", range(3))
def test_history(seed):
    counts = branches.play(seed).counts
    assert counts["summaries shown"] and any("merged by" in name for name in counts)
