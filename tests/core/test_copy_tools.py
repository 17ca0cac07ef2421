"""Two machines that copy to and from a hub, as a line in a crontab would.

No memo command runs between the two copies. Plain `rsync -a` then puts old files over
new ones for ever, so memo must say so, and `rsync -au` must converge. Here rsync is a
stand-in; tests/real runs the same cases with the real one.
"""

import shutil

from support.copy_tools import HubCases


def stand_in(options, source, target):
    """rsync -a or -au, which goes by size and whole seconds, and deletes nothing."""
    for path in sorted(source.rglob("*")):
        copy = target / path.relative_to(source)
        if path.is_dir():
            copy.mkdir(exist_ok=True)
            continue
        if copy.exists():
            ours, theirs = path.stat(), copy.stat()
            ahead = int(theirs.st_mtime) - int(ours.st_mtime)
            if ahead == 0 and theirs.st_size == ours.st_size:
                continue
            if ahead > 0 and options == "-au":
                continue
            copy.unlink()
        shutil.copy2(path, copy)


class TestWithAStandIn(HubCases):
    rsync = staticmethod(stand_in)


def test_each_notes_and_marks_file_has_one_empty_marker_of_its_size(m):
    for n in range(3):
        m("note", f"rule {n}", "--pin")
    written = [*m.memory.glob("global/notes-*"), *m.memory.glob("global/marks-*")]
    markers = {path.name: path.read_bytes() for path in m.memory.glob("sizes/global/*")}
    assert markers == {f"{path.stem}-{path.stat().st_size}": b"" for path in written}


def test_git_never_sees_the_markers(m):
    m.git(m.memory, "init")
    m("note", "a rule", "--pin")
    assert list(m.memory.glob("sizes/global/*"))
    m.git(m.memory, "add", "-A")
    tracked = m.git(m.memory, "ls-files")
    assert "global/notes-" in tracked and "sizes" not in tracked
