"""Two memory folders, and a sync service that copies files between them."""

import shutil


def files(m):
    """Each file of a memory, by its path in the folder."""
    paths = (
        path
        for path in m.memory.rglob("*")
        if path.is_file() and not {".git", "sizes"} & set(path.parts)
    )
    return {path.relative_to(m.memory): path.read_bytes() for path in paths}


def send(source, target):
    """What a sync service does: the newer version of each file wins."""
    for name in files(source):
        ours, theirs = source.memory / name, target.memory / name
        if not theirs.exists() or theirs.stat().st_mtime_ns < ours.stat().st_mtime_ns:
            theirs.parent.mkdir(exist_ok=True)
            shutil.copy2(ours, theirs)


def sync(a, b):
    send(a, b)
    send(b, a)


def numbered(text, count, first=0):
    return {text.format(n): str(first + n) for n in range(count)}


def notes_file(m):
    (path,) = m.memory.glob("global/notes-*")
    return path


def overwrite(source, target):
    """What a plain copy does: the source's version of each file wins."""
    shutil.copytree(source.memory, target.memory, dirs_exist_ok=True)
