"""More projects than a process may have open files, as on macOS by default."""

import json
import re
import shlex

import pytest
from support import Machine

COUNT = 400
EVERY = set(range(COUNT))


@pytest.fixture(scope="module")
def m(tmp_path_factory, launcher):
    """A note and a turn in each project, from one import."""
    m, rows = Machine(tmp_path_factory.mktemp("many"), launcher), []
    for n in range(COUNT):
        row = {"project": f"p{n}", "time": "2026-06-01T09:00:00Z"}
        rows.append({**row, "text": f"walrus {n}"})
        rows.append({**row, "text": f"pelican {n}", "session": f"s{n}", "role": "user"})
    m("import", "-", stdin="\n".join(map(json.dumps, rows)))
    return m


def limited(m, *words):
    line = shlex.join([m.launcher, *map(str, words)])
    done = m.shell(f"ulimit -n 256 && {line}", cwd=m.cwd)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def numbers(word, text):
    return {int(number) for number in re.findall(rf"{word} (\d+)", text)}


@pytest.mark.parametrize("kind", ["jsonl", "html", "markdown"])
def test_an_export_has_every_project(m, tmp_path, kind):
    limited(m, "export", "--format", kind, tmp_path / "out")
    paths = [path for path in tmp_path.rglob("*") if path.is_file()]
    text = "".join(path.read_text("utf-8") for path in paths)
    assert numbers("walrus", text) == numbers("pelican", text) == EVERY


@pytest.mark.parametrize(
    "line", ["wake", "recall walrus", "timeline 2026-06 --limit 0"]
)
def test_reading_all_reaches_every_project(m, line):
    assert numbers("walrus", limited(m, *line.split(), "--all")) == EVERY


def test_search_reaches_every_project_with_and_without_its_index(m):
    m.drop_caches()
    for _ in range(2):
        text = limited(m, "search", "walrus", "--all", "--limit", 1000, "--json")
        assert numbers("walrus", text) == EVERY


def test_status_counts_every_project(m):
    logs = json.loads(limited(m, "status", "--json"))["logs"]
    assert sum(log["notes"] for log in logs) == COUNT
    assert sum(log["turns"] for log in logs) == COUNT


def test_doctor_finds_nothing_wrong(m):
    assert json.loads(limited(m, "doctor", "--json"))["problems"] == []
