"""Sync works, and erases, whatever the user's git and the remote are set to."""

import shutil

import pytest
from support.remote import share_and_erase


def make_remote(hub, hash_name):
    shutil.rmtree(hub.path)
    option = f"--object-format={hash_name}"
    hub.peers[0].git(hub.folder, "init", "--bare", option, hub.path)


@pytest.mark.parametrize(
    "name, value",
    [
        ("push.gpgSign", "true"),
        ("commit.gpgSign", "true"),
        ("push.pushOption", "ci.skip"),
        ("gc.bigPackThreshold", "1"),
        ("gc.cruftPacks", "true"),
        ("gc.pruneExpire", "never"),
        ("fetch.unpackLimit", "1"),
        ("transfer.fsckObjects", "true"),
        ("safe.bareRepository", "explicit"),
        ("protocol.version", "0"),
    ],
)
def test_a_setting_of_the_users_git(hub, name, value):
    a, b = hub.machine("a"), hub.machine("b")
    for m in (a, b):
        m.git(m.home, "config", "--global", name, value)
    share_and_erase(hub, a, b)
    assert not hub.holds("Zanzibar")


def test_an_empty_remote_with_sha_256(hub):
    a, b = hub.machine("a"), hub.machine("b")
    make_remote(hub, "sha256")
    share_and_erase(hub, a, b)
    assert not hub.holds("Zanzibar")
    assert len(hub.head()) == 64


def test_a_remote_with_sha_256_that_has_notes(hub):
    a, b = hub.machine("a"), hub.machine("b")
    make_remote(hub, "sha256")
    a("note", "herons")
    a("sync", hub.url)
    assert "received 1 note" in b("sync", hub.url)
    head = hub.head()
    assert "received nothing; sent nothing" in a("sync") and hub.head() == head


def test_a_user_whose_default_is_sha_256_and_a_remote_that_is_not(hub):
    a, b = hub.machine("a"), hub.machine("b")
    a.env["GIT_DEFAULT_HASH"] = "sha256"
    share_and_erase(hub, a, b)
    assert not hub.holds("Zanzibar")
    assert len(hub.head()) == 40


@pytest.mark.parametrize("old, new", [("sha1", "sha256"), ("sha256", "sha1")])
def test_a_remote_that_is_made_again_with_the_other_hash(hub, old, new):
    a, b = hub.machine("a"), hub.machine("b")
    make_remote(hub, old)
    for m in (a, b):
        m("note", f"from {m.home.name}")
        m("sync", hub.url)
    make_remote(hub, new)
    assert hub.converge(a, b) == {"from a", "from b"}
