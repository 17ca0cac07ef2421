"""A remote that refuses force pushes still gets every note and every erasure."""

import shutil

import pytest
from support.remote import SECRET

NOTICE = "its history still holds"
# As GitLab answers for a protected branch.
HOOK = """\
#!/bin/sh
while read old new ref; do
    case $old in *[!0]*) ;; *) continue ;; esac
    git merge-base --is-ancestor $old $new && continue
    echo "GitLab: You are not allowed to force push code to a protected branch."
    exit 1
done
"""


def put_hook(hub, script):
    hook = hub.path / "hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(script)
    hook.chmod(0o755)


@pytest.fixture(params=["shared", "hook"])
def pair(hub, request):
    """Two machines in step. The first has erased the secret, and has not synced."""
    a, b = hub.machine("a"), hub.machine("b")
    if request.param == "shared":
        shutil.rmtree(hub.path)
        a.git(hub.folder, "init", "--bare", "--shared", hub.path)
    else:
        put_hook(hub, HOOK)
    a("note", SECRET)
    a("note", "kept")
    a.sync(hub.url)
    b.sync(hub.url)
    a.erase(SECRET)
    return a, b


def allow(hub):
    hub.peers[0].git(hub.path, "config", "receive.denyNonFastForwards", "false")
    (hub.path / "hooks/pre-receive").unlink(missing_ok=True)


def test_new_notes_and_the_erasure_reach_the_other_machine(hub, pair):
    a, b = pair
    before = hub.head()
    a("note", "from a")
    assert NOTICE in a("sync")
    assert a.git(hub.path, "rev-parse", "memo^").strip() == before
    b("note", "from b")
    assert hub.converge(b, a) == {"kept", "from a", "from b"}
    assert not a.holds("Zanzibar") and not b.holds("Zanzibar")
    files = [path for path in hub.checkout(a).rglob("*") if ".git" not in path.parts]
    assert not any(b"Zanzibar" in path.read_bytes() for path in files if path.is_file())
    assert hub.holds("Zanzibar")


def test_each_machine_says_what_is_left_and_how_to_allow_it(pair):
    for m in pair:
        for said in (m("sync"), m("status"), m.fails("doctor")):
            assert NOTICE in said
            assert "Protected branches" in said and "denyNonFastForwards false" in said
        assert "unsent: nothing" in m("status") and "has failed" not in m("status")


def test_a_new_machine_gets_the_notes_without_the_erased_text(hub, pair):
    pair[0]("sync")
    c = hub.machine("c")
    assert NOTICE in c("sync", hub.url)
    assert c.notes() == {"kept"} and not c.holds("Zanzibar")


@pytest.mark.parametrize("order", [1, -1], ids=["the eraser", "the other"])
def test_any_machine_finishes_once_it_is_allowed(hub, pair, order):
    first, second = pair[::order]
    hub.converge(*pair)
    command = first("sync").rpartition("then run: ")[2]
    allow(hub)
    done = first.shell(f"PATH={first.env['PATH']} {command}")
    assert done.returncode == 0 and NOTICE not in done.stdout
    assert not hub.holds("Zanzibar")
    assert hub.converge(second, first) == {"kept"}
    for m in pair:
        assert NOTICE not in m("sync") + m("status") + m("doctor")


def test_a_second_erasure_goes_the_same_way(hub, pair):
    a, b = pair
    a("note", "The key is in Timbuktu")
    hub.converge(a, b)
    b.erase("The key is in Timbuktu")
    assert hub.converge(b, a) == {"kept"} and not a.holds("Timbuktu")
    allow(hub)
    a("sync")
    assert not hub.holds("Timbuktu") and not hub.holds("Zanzibar")


def test_notes_still_leave_in_the_background(hub, pair):
    a, _ = pair
    for text in ("first herons", "second herons"):
        a.skip_the_minute()
        a("note", text)
        a.settle()
        assert hub.holds(text)
    assert NOTICE in a("status")


def test_a_move_needs_no_force_push(hub):
    put_hook(hub, HOOK)
    a, b = hub.join("a", "b")
    a("note", "herons")
    a("sync")
    a("move", "g0", "shop", cwd=a.repository("shop"))
    assert NOTICE not in a("sync") + b("sync") + a("doctor")
    assert b.json("recall", "herons", "--all")["hits"][0]["id"] == "shop:0"


def test_a_remote_that_refuses_every_push_is_a_failure(hub):
    (a,) = hub.join("a")
    a("note", SECRET)
    a("sync")
    put_hook(hub, "#!/bin/sh\necho The quota is used up.\nexit 1\n")
    a.erase(SECRET)
    assert "The quota is used up." in a.fails("sync")
    assert NOTICE not in a("status") and not a.holds("Zanzibar")
    allow(hub)
    assert NOTICE not in a("sync") and not hub.holds("Zanzibar")
