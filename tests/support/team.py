"""A repository with a team's log, and the files that teammates add to it."""

import memo

WHEN = "2026-06-01T09:00:00Z"


def share(m, folder="shop", author="Ada"):
    """From here on, the machine works in a repository with a team's log."""
    m.cwd = m.repository(folder)
    git(m, "config", "user.name", author)
    m("share")
    commit(m)
    return m


def clone(m, other, author="Bob", options=()):
    m.git(m.home, "clone", *options, other.cwd, "shop")
    m.cwd = m.home / "shop"
    git(m, "config", "user.name", author)
    return m


def git(m, *words):
    return m.git(m.cwd, *words)


def commit(m):
    git(m, "add", "--all")
    git(m, "commit", "-m", "Work")


def is_clean(m):
    return git(m, "status", "--porcelain", "--ignored") == ""


def tell(m, *texts):
    for text in texts:
        memo.note(m.api(), text, team=True)


def texts(m):
    """A wake's, but for the author's own team notes that this checkout lacks."""
    return [line["text"] for line in m.json("wake")["lines"] if "unshared" not in line]


def unshared(m):
    return [line["text"] for line in m.json("wake")["lines"] if "unshared" in line]


def files(m):
    return sorted(m.cwd.glob(".memo/*/*"))


def shared_text(m):
    return "".join(path.read_text("utf-8") for path in files(m))


def id_of(n):
    return f"{n + 1:012x}"


def put(m, kind, n, text="Text", **more):
    """A file by someone else."""
    fields = {kind: id_of(n), "author": "Eve", "time": WHEN, **more}
    line = "\t".join(f"{name}={value}" for name, value in fields.items())
    path = m.cwd / ".memo" / "2026-06" / f"01-{kind}-{id_of(n)}.txt"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"{text}\n\n{line}\n", "utf-8")
    return path


def fill(m, count, text="theirs {}", **more):
    return [
        put(m, "note", n, text.format(n), number=n, after=id_of(n - 1), **more)
        for n in range(count)
    ]
