"""Whether search finds a coding note, and `note` the one that a new note outdates.

Usage: coding_notes.py FILE. Only projects that nothing was chosen on give fair figures.
"""

import json
import sys
from pathlib import Path

from harness import percent, row, table
from weights import imported, memo, recall, search, unlinked


def with_synonyms(question):
    words = question["synonyms"]
    return " ".join(
        [question["question"], *([words] if words == str(words) else words)]
    )


def finding(projects):
    results = {"Alone": [], "With synonyms": []}
    for project in projects:
        with imported(unlinked(project)) as index:
            for each in filter(lambda each: each["evidence"], project["questions"]):
                texts = [each["question"]]
                texts += [with_synonyms(each)] if "synonyms" in each else []
                for text, outcomes in zip(texts, results.values()):
                    found = search(index, text)
                    is_weak = bool(found) and found[0].is_weak
                    outcomes.append((recall(each, found, 5), not found, is_weak))
    columns = "Question", "Asked", "Recall@5", "No hit", "Only weak hits"
    table("Finding a coding note", "In percent, with no update linked.", *columns)
    for name, outcomes in results.items():
        if outcomes:
            row(name, len(outcomes), *map(percent, zip(*outcomes)))


def suggested(project, position):
    """What `note` lists, in a memory that holds the notes up to the new one."""
    notes = unlinked(project)[: position + 1]
    if not memo.tells_of_change(notes[-1]["text"]):
        return None
    with imported(notes) as index:
        return memo.probably_outdated(index, notes[-1]["text"], position)


def suggesting(projects):
    updates, others = [], []
    for project in projects:
        for position, note in enumerate(project["notes"]):
            listed = suggested(project, position)
            old = note.get("replaces")
            outcome = listed is not None, bool(listed), old in (listed or [])
            (others if old is None else updates).append(outcome)
    columns = "Notes", "Count", "Look", "Get a list", "The true one is listed"
    table("Notes that are probably outdated", "In percent.", *columns)
    row("Updates", len(updates), *map(percent, zip(*updates)))
    row("Others", len(others), *list(map(percent, zip(*others)))[:2], None)


if __name__ == "__main__":
    projects = json.loads(Path(sys.argv[1]).read_bytes())
    finding(projects)
    suggesting(projects)
