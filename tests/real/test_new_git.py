"""Sync under a new git, with the defaults that git 3.0 will have."""

import os
import re
import shutil
import subprocess

import pytest
from support.paths import TOOLS
from support.remote import SECRET, share_and_erase

REFTABLE = {"init.defaultRefFormat": "reftable"}
SHA_256 = {"init.defaultObjectFormat": "sha256"}
USERS = {
    "plain": {},
    "reftable": REFTABLE,
    "git 3": REFTABLE | SHA_256,
    "experimental": {"feature.experimental": "true", "feature.manyFiles": "true"},
    "signed pushes": {"push.gpgSign": "true", "push.pushOption": "ci.skip"},
    "big packs": {"gc.bigPackThreshold": "1", "fetch.unpackLimit": "1"},
}
REMOTES = {
    "plain": ["--ref-format=files", "--object-format=sha1"],
    "git 3": ["--ref-format=reftable", "--object-format=sha256"],
}


@pytest.fixture(autouse=True)
def new_git(monkeypatch):
    if (TOOLS / "newgit/bin/git").exists():
        monkeypatch.setenv("PATH", str(TOOLS / "newgit/bin"), prepend=os.pathsep)
    version = subprocess.check_output(["git", "--version"], text=True)
    if [int(part) for part in re.findall(r"\d+", version)[:2]] < [2, 45]:
        pytest.skip("needs git 2.45 or later: run tests/real/install-git.sh")


def machines(hub, settings, options):
    """Two with some settings of git's, and an empty remote made with some options."""
    a, b = hub.machine("a"), hub.machine("b")
    shutil.rmtree(hub.path)
    a.git(hub.folder, "init", "--bare", *options, hub.path)
    for m in (a, b):
        for name, value in settings.items():
            m.git(m.home, "config", "--global", name, value)
    return a, b


@pytest.mark.parametrize("remote", REMOTES)
@pytest.mark.parametrize("user", USERS)
def test_notes_and_erasures_arrive(hub, user, remote):
    a, b = machines(hub, USERS[user], REMOTES[remote])
    share_and_erase(hub, a, b)
    assert not hub.holds("Zanzibar")
    assert len(hub.head()) == (40 if remote == "plain" else 64)
    a("doctor")


def test_the_defaults_may_come_from_the_environment(hub):
    a, b = machines(hub, {}, REMOTES["git 3"])
    a.env |= {"GIT_DEFAULT_REF_FORMAT": "reftable", "GIT_DEFAULT_HASH": "sha256"}
    share_and_erase(hub, a, b)
    assert not hub.holds("Zanzibar")


@pytest.mark.parametrize("remote", REMOTES)
def test_a_remote_that_is_down_at_the_time_of_an_erasure(hub, remote):
    a, b = machines(hub, USERS["git 3"], REMOTES[remote])
    a("note", SECRET)
    for m in (a, b):
        m("sync", hub.url)
    hub.go_down()
    b.erase(SECRET)
    b.fails("sync")
    assert not b.holds("Zanzibar")
    hub.come_back()
    assert hub.converge(b, a) == set() and not hub.holds("Zanzibar")


@pytest.mark.parametrize("remote", REMOTES)
def test_a_remote_that_refuses_force_pushes(hub, remote):
    a, b = machines(hub, USERS["git 3"], ["--shared", *REMOTES[remote]])
    share_and_erase(hub, a, b)
    assert "its history still holds" in a("sync") and hub.holds("Zanzibar")
    a.git(hub.path, "config", "receive.denyNonFastForwards", "false")
    assert "history" not in a("sync") and not hub.holds("Zanzibar")
