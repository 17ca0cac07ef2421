"""Settings sync by name. No reset of the remote undoes one, and comments stay."""

import time

import pytest
from support.remote import either_order


def setting(m, name="WAKE_LINES"):
    return dict(word.split("=") for word in m("config").split() if "=" in word)[name]


@either_order
@pytest.mark.parametrize("old, new", [("", "50"), ("50", "60"), ("50", "")])
def test_a_remote_that_is_reset_reverts_no_setting(hub, order, old, new):
    a, b = hub.join("a", "b")
    a("config", f"WAKE_LINES={old}")
    hub.converge(a, b)
    before = hub.head()
    a("config", f"WAKE_LINES={new}")
    hub.converge(a, b)
    hub.reset(before)
    hub.converge(*[a, b][::order])
    (c,) = hub.join("c")
    assert [setting(m) for m in (a, b, c)] == [new or "96"] * 3


def test_a_machine_that_joins_a_reset_remote_does_not_spread_the_old_value(hub):
    (a,) = hub.join("a")
    a("config", "WAKE_LINES=50")
    a("sync")
    before = hub.head()
    a("config", "WAKE_LINES=60")
    a("sync")
    hub.reset(before)
    (b,) = hub.join("b")
    hub.converge(b, a)
    assert setting(a) == setting(b) == "60"


def test_a_change_made_after_a_reset_stands(hub):
    a, b = hub.join("a", "b")
    before = hub.head()
    for value in (50, 60):
        a("config", f"WAKE_LINES={value}")
        hub.converge(a, b)
    hub.reset(before)
    b("config", "WAKE_LINES=70")
    hub.converge(b, a)
    assert setting(a) == setting(b) == "70"


def test_the_commit_that_a_reset_took_away_can_be_made_again(hub, monkeypatch):
    """Within one second, it even has the same id."""
    a, b = hub.join("a", "b")
    before, now = hub.head(), time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    a("config", "WAKE_LINES=50")
    hub.converge(a, b)
    hub.reset(before)
    hub.converge(b, a)
    assert setting(a) == setting(b) == "50"


def test_a_remote_that_is_emptied_loses_no_setting(hub):
    a, b = hub.join("a", "b")
    a("config", "WAKE_LINES=50")
    hub.converge(a, b)
    hub.empty()
    hub.converge(b, a)
    assert setting(a) == setting(b) == "50"


@either_order
def test_each_machine_keeps_its_comments_and_gets_unknown_names(hub, order):
    a, b = hub.join("a", "b")
    (a.memory / "config").write_text("# Ann's.\nWAKE_LINES = 50\nLATER = on\n")
    (b.memory / "config").write_text("ENTRY_CHARS = 300 # for German\n# Bob's.\n")
    hub.converge(*[a, b][::order])
    b("config", "WAKE_LINES=60")
    hub.converge(b, a)
    ours, theirs = ((m.memory / "config").read_text().splitlines() for m in (a, b))
    both = {"WAKE_LINES = 60", "LATER = on", "ENTRY_CHARS = 300 # for German"}
    assert set(ours) == both | {"# Ann's."} and set(theirs) == both | {"# Bob's."}
    assert setting(a, "ENTRY_CHARS") == "300"


def test_a_new_machine_gets_the_file_with_its_comments(hub):
    (a,) = hub.join("a")
    text = "# Ours.\nWAKE_LINES = 50\n\nLATER = on\n"
    (a.memory / "config").write_text(text)
    a("sync")
    (b,) = hub.join("b")
    assert (b.memory / "config").read_text() == text
