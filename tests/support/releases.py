"""The sample that a release wrote, and whether its rows are still exported."""

import json
import shutil

from support.paths import SAMPLES


def rows_of(export):
    return [json.loads(line) for line in export.splitlines()]


def holds(new, old):
    """Whether a value is what it was. An object at any depth may have gained keys."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(name in new and holds(new[name], old[name]) for name in old)
    if isinstance(old, list) and isinstance(new, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


class Release:
    def __init__(self, version):
        self.sample = SAMPLES / f"release-{version}"

    def restore(self, m):
        """Give the release's memory to a machine that has none."""
        shutil.copytree(self.sample / "memory", m.memory)
        return m

    def rows(self, name="export.jsonl"):
        return rows_of((self.sample / name).read_text(encoding="utf-8"))

    def changed_rows(self, export, name="export.jsonl"):
        """Each row of the release that is not in an export once, as it was."""
        today = rows_of(export)
        return [
            old for old in self.rows(name) if sum(holds(new, old) for new in today) != 1
        ]
