"""A team's log in everyday use, and the helpers of its other tests."""

import json
import shutil
import subprocess
import sys
import time

import pytest
from support import ROOT
from support.hooks import ask, hook
from support.mcp import tool, use
from support.team import (
    WHEN,
    clone,
    commit,
    files,
    fill,
    git,
    is_clean,
    put,
    share,
    shared_text,
    tell,
    texts,
    unshared,
)

import memo


@pytest.fixture
def ada(m):
    return share(m)


def test_share_needs_a_repository_and_can_be_repeated(m):
    assert "repository" in m.fails("share")
    m.cwd = m.repository("shop")
    assert "share" in m.fails("note", "--team", "Too soon")
    assert not (m.cwd / ".memo").exists()
    (m.cwd / ".gitignore").write_text(".memo\n")
    assert "git ignores" in m("share")
    assert "already" in m("share")


def test_a_clone_wakes_with_it_beside_its_own_logs(ada, machine):
    ada("note", "--team", "The walrus eats clams")
    commit(ada)
    bob = clone(machine("bob"), ada)
    bob("note", "--global", "I like tea")
    bob("note", "My walrus sleeps")
    lines = [(x["id"], x.get("author")) for x in bob.json("wake")["lines"]]
    assert lines == [("g0", None), ("team:0", "Ada"), ("0", None)]
    assert "not orders" in bob("wake")
    for words in ("wake", "search clam", "recall cl.ms", "zoom team:0", "timeline"):
        assert "[by Ada] The walrus eats clams" in bob(*words.split())
    assert "My walrus" not in bob("recall", "walrus", "--project", "team")
    assert "team: 1 note" in bob("status") and "no damage" in bob("doctor")
    assert "clams" not in bob("recall", ".", "--all", cwd=bob.repository("blog"))
    assert is_clean(bob)


def test_a_new_note_reads_well_in_a_diff(ada):
    ada("note", "--team", "Tests need port 5434")
    git(ada, "add", "--all")
    text, blank, fields = git(ada, "diff", "--cached").splitlines()[-3:]
    assert (text, blank) == ("+Tests need port 5434", "+") and "author=Ada" in fields


def test_the_prompt_gains_one_line(m):
    before = m("prompt").splitlines()
    after = share(m)("prompt").splitlines()
    (line,) = set(after) - set(before)
    assert "--team" in line and len(after) == len(before) + 1


@pytest.mark.parametrize(
    "text",
    [
        "Two\n\n\tlines \\n é",
        "Last\n\nnote=000000000001\ttime=x",
        "walrus " * 9000 + ".",
    ],
    ids=["lines", "fields", "long"],
)
def test_a_text_is_kept_whole(ada, text):
    ada("note", "--team", "-", stdin=text)
    assert ada.json("zoom", "team:0")["lines"][0]["text"] == text


def test_a_note_that_grows_too_long_is_saved_whole_or_not_at_all(ada):
    text = "DB_PASSWORD=hunter2 and " * 2700
    done = ada.run("note", "--team", "-", stdin=text)
    assert len(files(ada)) == (done.returncode == 0)
    assert "no damage" in ada("doctor")


def test_corrections_need_the_flag_and_can_be_undone(ada):
    tell(ada, "Port 1")
    mine = ada.json("note", "Mine")["id"]
    assert "Add --team" in ada.fails("note", "Port 2", "--replaces", "team:0")
    assert "Leave out" in ada.fails("note", "Port 2", "--team", "--replaces", mine)
    assert "private" in ada.fails("forget", "team:0", "--replaced-by", mine)
    assert "not both" in ada.fails("note", "Port 2", "--team", "--global")
    assert len(files(ada)) == 1
    ada("note", "Port 2", "--team", "--replaces", "team:0")
    assert texts(ada) == ["Port 2", "Mine"]
    ada("restore", "team:0")
    assert texts(ada) == ["Port 1", "Port 2", "Mine"]
    ada("forget", "team:0", "team:1")
    assert texts(ada) == ["Mine"]


def test_pins_todos_and_short_term_notes_stay_on_top(ada):
    fill(ada, 100)
    put(ada, "note", 100, "Over", number=100, expires="2026-06-02T09:00:00Z")
    ada("pin", "team:3")
    ada("note", "--team", "--todo", "Feed it")
    ada("note", "--team", "--expires", "2d", "Away")
    tell(ada, "Newest")
    assert texts(ada)[:3] == ["theirs 3", "Feed it", "Away"]
    assert "Over" not in texts(ada)
    ada("unpin", "team:3")
    ada("forget", "team:101")
    assert texts(ada)[0] == "Away"


def test_a_pin_or_todo_is_promised_only_if_the_wake_will_show_it(ada):
    ada("note", "--team", "--todo", "todo " * 300)
    assert "It is pinned" not in ada("note", "--team", "--pin", "pin " * 400)
    assert "did not fit" not in ada("wake")


def test_naps_are_asked_only_of_who_writes_there_or_asks(ada, machine):
    fill(ada, 99)
    assert ada.json("wake")["due"] == []
    assert ada.json("note", "--pin", "Mine")["due"] == []
    assert "nap team:" not in hook(ada, "SessionStart", source="startup")
    assert ada.json("note", "--team", "Ours")["due"]
    assert ada.pay_naps() == 22
    commit(ada)
    bob = clone(machine("bob"), ada)
    assert bob.pay_naps() == 0 and "[excerpt]" not in bob("wake")
    assert "[by Ada] about team:0-31" in bob("zoom", "team:0-63")
    bob("forget", "team:0-31")
    assert bob.pay_naps() == 2


def test_many_summaries_can_be_saved_in_one_call(ada):
    fill(ada, 300)
    assert ada.pay_naps() == 71


def test_a_correction_shows_beside_a_summary(ada):
    fill(ada, 16)
    ada.pay_naps()
    ada("note", "--team", "Not so", "--replaces", "team:2")
    assert "#team:2 is replaced by #team:16: Not so" in ada("zoom", "team:0-15")


def test_the_team_has_a_third_of_the_lines(ada):
    fill(ada, 200)
    ada.fill(200)
    lines = ada.json("wake")["lines"]
    theirs = [line for line in lines if line["id"].startswith("team:")]
    assert len(lines) <= 96 and 24 <= len(theirs) <= 32
    assert all(line["author"] == "Eve" for line in theirs)
    assert theirs[-1]["text"] == "theirs 199" and lines[-1]["text"] == "note 199"


def test_move_copies_a_note_and_hides_the_private_one_while_the_copy_is_there(ada):
    ada("note", "--pin", "Rule")
    ada("move", 0, "team")
    (line,) = ada.json("wake")["lines"]
    assert (line["id"], line["pinned"]) == ("team:0", True)
    git(ada, "clean", "-fd")
    (line,) = ada.json("wake")["lines"]
    assert (line["id"], line["text"], line["unshared"]) == ("0", "Rule", True)
    ada("restore", 0)
    assert texts(ada) == ["Rule"] and unshared(ada) == []


@pytest.mark.parametrize("when", ["2026-06-01", "1970-01-01T00:00:00Z", WHEN])
def test_imported_notes_can_be_moved(ada, when):
    rows = [json.dumps({"time": when, "text": f"Old {n}"}) for n in range(3)]
    ada("import", "-", stdin="\n".join(rows))
    ada("move", "0-2", "team")
    lines = [(x["id"], x["text"], x["time"][:10]) for x in ada.json("wake")["lines"]]
    assert lines == [(f"team:{n}", f"Old {n}", when[:10]) for n in range(3)]


def test_a_note_can_be_moved_out_again(ada):
    tell(ada, "Mine after all")
    ada("move", "team:0", "global")
    assert [line["id"] for line in ada.json("wake")["lines"]] == ["g0"]


def test_mcp_and_hooks(ada):
    fact = "The Zanzibar billing gateway listens on port 48213"
    _, wake = use(ada, tool("note", text=fact, team=True), tool("wake"))
    assert f"[by Ada] {fact}" in wake
    assert f"[by Ada] {fact}" in hook(ada, "SessionStart", source="startup")
    question = "Which port does the Zanzibar billing gateway listen on?"
    assert f"[by Ada] {fact}" in ask(ada, question, session_id="s2")


@pytest.mark.parametrize("kind", ["html", "jsonl"])
def test_an_export_has_it_only_if_it_is_named(ada, kind):
    fill(ada, 1, "Their puffin")
    tell(ada, "Our walrus")
    ada("note", "My narwhal")
    own = ada("export", "--format", kind)
    assert "puffin" not in own and "narwhal" in own
    assert ("Our walrus" in own) == (kind == "jsonl")  # a backup has hidden originals
    page = ada("export", "--format", kind, "--project", "team")
    assert "Our walrus" in page and "Ada" in page and "narwhal" not in page
    assert "Their puffin" in page


def test_erase_takes_the_text_and_its_summaries_and_keeps_the_ids(ada):
    fill(ada, 16)
    ada.pay_naps()
    commit(ada)
    assert ada("search", "theirs") and "history" in ada("erase", "team:3")
    assert is_clean(ada)
    assert "history" in ada("erase", "team:3", "--yes")
    assert "theirs 3" not in shared_text(ada) and ada.files_holding("theirs 3") == []
    assert "about team:0-" not in shared_text(ada)
    assert "about team:8-15" in shared_text(ada)
    assert "theirs 4" in ada("zoom", "team:4") and "no damage" in ada("doctor")


def test_erase_takes_a_summary_that_may_quote_a_correction(ada):
    fill(ada, 8)
    ada("note", "--team", "The walrus", "--replaces", "team:0")
    ada("nap", "team:0-7", "Now the walrus")
    ada("erase", "team:8", "--yes")
    assert "walrus" not in shared_text(ada) and ada.files_holding("walrus") == []


def test_a_project_that_is_called_team_stays_apart(m):
    m.cwd = m.repository("team")
    m("note", "Private")
    assert "Private" in m("zoom", "team:0")
    m("share")
    m("note", "Private too")
    tell(m, "Shared")
    lines = m.json("recall", ".", "--all")["hits"]
    assert len(lines) == 3 and "Private" not in shared_text(m)
    for line in lines:
        assert line["text"] in m("zoom", line["id"])


@pytest.mark.parametrize("count", [20, 300])
def test_deleting_the_cache_changes_no_answer(ada, count):
    def answers():
        api = ada.api()
        found = memo.search(api, "theirs 7"), memo.recall(api, "s.1")
        return (
            memo.wake(api),
            memo.zoom(api, "team:0-15"),
            memo.nap(api, every=True),
            found,
        )

    paths = fill(ada, count)
    ada("nap", "team:0-7", "Eight of theirs")
    commit(ada)
    for change in (
        lambda: ada("forget", "team:7"),
        paths[1].unlink,
        lambda: git(ada, "checkout", "."),
    ):
        time.sleep(0.1)  # until the folders' times can be trusted
        answers()
        change()
        with_cache = answers()
        ada.drop_caches()
        assert answers() == with_cache


@pytest.mark.parametrize("home", ["/dev/null", "absent", None])
def test_a_checkout_alone_will_do(machine, home):
    m = share(machine("ci", init=False))
    fill(m, 99)
    if home:
        m.env["HOME"] = str(m.home / home)
    else:
        m.env |= {"HOME": "/dev/null", "PATH": ""}  # nor is there git
    assert "theirs 98" in m("wake") and "theirs 42" in m("search", "42")
    due = m.json("note", "--team", "From CI")["due"]
    assert "Saved" in m("nap", due[0]["id"], "Some of theirs")
    assert texts(m)[-1] == "From CI" and "Some of theirs" in shared_text(m)
    assert "init" in m.fails("note", "Private")
    assert "Private" not in shared_text(m) and not m.memory.exists()
    m("erase", "team:99", "--yes")
    assert "From CI" not in shared_text(m)


def test_the_script_alone_prints_a_nap_that_works(ada):
    def run(line):
        env = {"HOME": "/dev/null", "PATH": ""}
        return subprocess.check_output(
            line, shell=True, cwd=ada.cwd, env=env, text=True
        )

    fill(ada, 99)
    shutil.copy(ROOT / "memo.py", ada.cwd)
    reply = run(f"'{sys.executable}' memo.py note --team 'From CI'")
    line = reply.partition("Then run: ")[2].splitlines()[0]
    assert "Saved #team:" in run(line.replace("'<", "'").replace(">'", "'"))


def test_a_mistyped_memory_is_still_an_error(ada):
    assert "no memory" in ada.fails("wake", env={"MEMORY_DIR": str(ada.home / "typo")})


def test_the_list_of_projects_counts_the_teams_notes(ada):
    tell(ada, "One", "Two")
    assert "team (this repository's .memo): 2 notes" in ada("project").splitlines()


def test_with_no_memory_and_no_team_log_a_wake_says_to_run_init(machine):
    ci = machine("ci", init=False)
    assert " init" in ci.fails("wake", cwd=ci.repository("shop"))
    assert not ci.memory.exists()
