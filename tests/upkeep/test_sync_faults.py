"""A sync that is killed at each step, and random lives checked against a model.

The long run:

    MEMO_TEST_SEEDS=100 pytest tests/upkeep/test_sync_faults.py
"""

import itertools
import os
import random
import subprocess

import pytest
from support.remote import git

import memo

SEEDS = int(os.environ.get("MEMO_TEST_SEEDS", 2))
KILLED = 9


def is_killed_at(step, work):
    """Work in a process that dies before its nth git call or change to a file."""
    steps = itertools.count()

    def deadly(function):
        def call(*words, **options):
            if next(steps) == step:
                os._exit(KILLED)
            return function(*words, **options)

        return call

    if not (child := os.fork()):
        status = 1
        try:
            subprocess.Popen = deadly(subprocess.Popen)
            for name in ("write", "replace", "mkdir", "utime"):
                setattr(os, name, deadly(getattr(os, name)))
            work()
            status = 0
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, KILLED)
    return status == KILLED


def test_a_kill_at_each_step_of_a_sync(hub):
    a, b = hub.join("a", "b")
    for step in itertools.count():
        a.note(f"a {step}.")
        b.note(f"b {step}.")
        b.sync()
        was_killed = is_killed_at(step, a.sync)
        a.sync()
        assert len(a.notes()) == 2 * (step + 1) and hub.holds(f"a {step}.")
        if not was_killed:
            break
    assert step > 10 and len(hub.converge(a, b)) == 2 * (step + 1)


def test_a_kill_at_each_step_of_taking_in_an_erasure(hub):
    a, b = hub.join("a", "b")
    for step in itertools.count():
        a.note("Zanzibar")
        a.note(f"kept {step}")
        a.sync()
        b.sync()
        b.erase("Zanzibar")
        b.sync()
        was_killed = is_killed_at(step, a.sync)
        a.sync()
        assert not a.holds("Zanzibar") and not hub.holds("Zanzibar"), step
        if not was_killed:
            break
    assert len(hub.converge(a, b)) == step + 1


@pytest.mark.parametrize("again", [False, True])
def test_a_kill_at_each_step_of_connecting(hub, again):
    a, b = hub.join("a", "b")
    a("note", "herons")
    a("sync")
    for step in itertools.count():
        if not again:
            memo.sync(b.api(), off=True)
        was_killed = is_killed_at(step, lambda: b.sync(hub.url))
        b.sync() if again else b.sync(hub.url)
        assert b.notes() == {"herons"}
        if not was_killed:
            break


def test_what_a_killed_sync_left_does_not_keep_erased_text(hub):
    a, b = hub.join("a", "b")
    a("note", "Zanzibar")
    hub.converge(a, b)
    a("note", "herons")
    a("sync")

    def die_before_a_file_is_in_place():
        os.replace = lambda old, new: "/notes-" in new and os._exit(KILLED)
        b.sync()

    assert is_killed_at(None, die_before_a_file_is_in_place)
    a.erase("Zanzibar")
    hub.converge(a, b)
    assert not b.holds("Zanzibar")


def test_the_copy_of_a_killed_connection_goes(hub):
    (a,) = hub.join("a")
    git(hub.folder / "other.git", "init", "--bare")
    a.before_next_push("kill -9 $PPID")
    assert a.run("sync", hub.folder / "other.git").returncode
    a("sync")
    assert len(a.copies()) == 1


def test_the_locks_of_a_killed_git_are_no_obstacle(hub):
    (a,) = hub.join("a")
    for name in ("packed-refs", "config", "refs/heads/memo", "refs/heads/draft"):
        (a.copies()[0] / f"{name}.lock").touch()
    a("note", "herons")
    a.erase("herons")
    a("sync")
    a("sync", hub.url)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_lives_converge_and_lose_nothing(hub, seed):
    chance = random.Random(seed)
    peers = hub.join("a", "b", "c")
    written, erased, heads = set(), set(), [hub.head()]
    actions = {"note": 10, "sync": 10, "nap": 4, "erase": 2, "reset": 1, "empty": 0.3}
    for step in range(60):
        peer = chance.choice(peers)
        (action,) = chance.choices(list(actions), list(actions.values()))
        if action == "note":
            for number in range(chance.randint(1, 4)):
                text = f"n{step}.{number}!" + " and so on" * chance.choice([0, 0, 50])
                peer.note(text)
                written.add(text)
        elif action == "sync":
            known = peer.notes()
            peer.sync()
            assert known - erased <= peer.notes()
            heads.append(hub.head())
        elif action == "nap":
            quote_in_naps(peer)
        elif action == "erase" and (known := sorted(peer.notes())):
            erased.add(text := chance.choice(known))
            peer.erase(text)
        elif action == "reset" and heads:
            hub.reset(chance.choice(heads))
        elif action == "empty":
            hub.empty()
            heads.clear()
    assert hub.converge(*peers) == written - erased
    for text in erased:
        assert not any(each.holds(text.split()[0]) for each in [hub, *peers]), text
    assert len({peer("wake") for peer in peers}) == 1


def quote_in_naps(peer):
    """Write the summaries that are due, each naming all the notes under it."""
    ids = peer.ids()
    for due in memo.nap(peer.api(), every=True)["due"]:
        first, last = map(int, due["id"].partition("@")[0].split("-"))
        names = [text.split()[0] for text in ids if first <= int(ids[text]) <= last]
        memo.nap(peer.api(), [(due["id"], "about " + " ".join(names[:30]))])


def test_a_bare_word_is_not_taken_for_a_remote(m):
    assert "give --off" in m.fails("sync", "off")
