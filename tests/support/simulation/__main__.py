"""Play many histories of one simulation. In the repository's root:

PYTHONPATH=tests python -m support.simulation sync|team|branches FIRST_SEED COUNT
"""

import sys
import traceback
from collections import Counter

from support.simulation import branches, sync, team

SIMULATIONS = {"sync": sync, "team": team, "branches": branches}


def main(name, first, count):
    totals, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            totals += SIMULATIONS[name].play(seed).counts
        except Exception as error:
            failed.append(seed)
            if count == 1:
                traceback.print_exc(file=sys.stdout)
            else:
                cause = repr(error.__cause__ or error)
                print(f"Seed {seed}: {cause[:200]}", flush=True)
    for event, total in sorted(totals.items()):
        print(f"{event}: {total:,}")
    if name == "team":
        redone = totals["redone"] / max(1, totals["merges"])
        print(f"summaries redone per merge: {redone:.2f}")
    print(f"{count:,} histories. Failed seeds: {failed or 'none'}")
    if failed and count > 1:
        print("Play a seed alone for its traceback.")
    return 1 if failed else 0


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in SIMULATIONS:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
