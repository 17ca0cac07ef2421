"""git's folder stays within about five times the memory, however often it syncs."""

import random


def size_of(folder):
    """What it takes on the disk, where a small file fills a whole block."""
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def test_many_small_syncs_leave_little_on_the_sender_and_the_receiver(hub):
    a, b = hub.join("a", "b")
    chance = random.Random(0)
    lines = [f"2026-06-01 {chance.randbytes(6).hex()} " for _ in range(150)]
    lines = [line + " ".join(str(chance.random()) for _ in range(12)) for line in lines]
    a("import", "-", stdin="\n".join(lines))
    for number in range(30):
        a.note(f"note {number}")
        for m in (a, b):
            m.sync()
            assert size_of(m.home / ".memo/sync") < 5 * size_of(m.memory), number
    assert len(b.notes()) == 180


def test_a_new_machine_does_not_fetch_the_history(hub):
    (a,) = hub.join("a")
    for number in range(3):
        a.note(f"note {number}")
        a.sync()
    (b,) = hub.join("b")
    assert a.git(hub.path, "rev-list", "--count", "memo") == "4\n"
    assert b.git(b.copies()[0], "rev-list", "--count", "--all") == "1\n"
    assert len(b.notes()) == 3
