"""A command changes the note that its caller was shown, or refuses."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

import memo

MINE, THEIRS = "The port is 3000", "Never push to main"
NEW = "It's port 4000 now"
S1, S2 = ({"CLAUDE_CODE_SESSION_ID": name} for name in ("s1", "s2"))
CHANGES = {
    "replace": ["note", NEW, "--replaces", "0"],
    "pin": ["pin", "0"],
    "unpin": ["unpin", "0"],
    "erase": ["erase", "0", "--yes"],
    "restore": ["restore", "0"],
}


def rows(m):
    """The whole memory. A Memory of its own reads it, so no caller is shown an id."""
    path = m.home / "export.jsonl"
    memo.export(m.api(), str(path))
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def standing(m, text):
    """Whether a note is pinned and whether it is replaced, or None if it is gone."""
    for row in rows(m):
        if row.get("text") == text:
            return "pinned" in row, "replaced_by" in row
    return None


def summaries(m):
    """Each summary, by the last note of its block."""
    found = [row for row in rows(m) if "summaries" in row]
    return {row["text"]: row["summaries"][0]["text"] for row in found}


def commands(m, error):
    lines = [line.strip() for line in error.splitlines()]
    return [line for line in lines if line.startswith(m.launcher)]


def refused(m, *words, **options):
    """The error of a command that must fail and change nothing."""
    before = rows(m)
    done = m.run(*words, **options)
    assert done.returncode == 1, done.stdout
    assert rows(m) == before
    return done.stderr


def run_printed(m, line, cwd=None):
    done = m.shell(line, cwd=cwd)
    assert done.returncode == 0, done.stderr


def write(memory, text, change=""):
    """A note that is ready for one of CHANGES."""
    saved = memo.note(memory, text, pin=change == "unpin")
    if change == "restore":
        memo.note(memory, f"Not so: {text.lower()}", replaces=saved["id"])


@pytest.fixture
def sync(m, machine):
    """Brings in another machine's longer log, which takes over the first ids."""

    def bring(change="", more=3):
        other = machine("other")
        write(other.api(), THEIRS, change)
        other.fill(more, "theirs {}")
        shutil.copytree(other.memory, m.memory, dirs_exist_ok=True)

    return bring


@pytest.fixture
def shop(m):
    return m.repository("shop")


@pytest.fixture
def blog(m):
    return m.repository("blog")


@contextmanager
def server(m):
    """A running MCP server, as a function that calls its tools."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([m.launcher, "mcp"], cwd=m.cwd, env=m.env, **pipes) as child:

        def call(name, **arguments):
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
            request["params"] = {"name": name, "arguments": arguments}
            print(json.dumps(request), file=child.stdin, flush=True)
            return json.loads(child.stdout.readline())["result"]

        yield call


# An id that has come to mean another note


@pytest.mark.parametrize("choice", [0, 1], ids=["the shown one", "the present one"])
@pytest.mark.parametrize("cause", ["sync", "cd"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_moved_id_is_refused_with_a_command_for_each_note(
    m, sync, shop, blog, change, cause, choice
):
    first, then = (m.cwd, m.cwd) if cause == "sync" else (shop, blog)
    write(m.api(first), MINE, change)
    m("zoom", 0, cwd=first)
    if cause == "sync":
        sync(change)
    else:
        write(m.api(then), THEIRS, change)
    error = refused(m, *CHANGES[change], cwd=then)
    assert MINE in error and THEIRS in error
    assert len(commands(m, error)) == 2

    meant, spared = (THEIRS, MINE) if choice else (MINE, THEIRS)
    before = standing(m, spared)
    run_printed(m, commands(m, error)[choice], cwd=shop if choice else blog)
    after = {"replace": (False, True), "pin": (True, False), "erase": None}
    assert standing(m, meant) == after.get(change, (False, False))
    assert standing(m, spared) == before
    assert bool(standing(m, NEW)) == (change == "replace")


@pytest.mark.parametrize(
    "words",
    [
        ["note", MINE],
        ["wake"],
        ["wake", "--json"],
        ["recall", "port"],
        ["search", "port"],
        ["timeline"],
    ],
    ids=" ".join,
)
def test_every_way_of_being_shown_an_id_counts(m, sync, words):
    write(m.api(), MINE)
    m(*words)
    sync()
    refused(m, "erase", 0, "--yes")


def test_the_id_of_a_note_just_saved_counts(m, sync):
    m("note", MINE)
    sync()
    refused(m, *CHANGES["replace"])


def test_the_printed_command_keeps_the_text_and_the_options(m, sync):
    m("note", MINE)
    sync()
    error = refused(m, "note", "-", "--replaces", 0, "--pin", stdin=NEW)
    run_printed(m, commands(m, error)[0])
    assert (standing(m, MINE), standing(m, NEW)) == ((False, True), (True, False))


def test_one_moved_id_stops_the_whole_command(m, sync):
    m("note", MINE)
    sync()
    refused(m, "erase", 2, 0, "--yes")
    refused(m, "note", NEW, "--replaces", 2, "--replaces", 0)


def test_leaving_a_repository_moves_an_id_too(m, shop):
    write(m.api(), THEIRS)
    m("note", MINE, cwd=shop)
    refused(m, "erase", 0, "--yes")


def test_deleting_the_caches_does_not_let_a_moved_id_through(m, sync):
    m("note", MINE)
    sync()
    m.drop_caches()
    refused(m, "erase", 0, "--yes")


def test_what_is_kept_about_shown_ids_holds_no_text(m):
    m("note", "The walrus sleeps")
    m("wake", env=S1)
    m("erase", 0, "--yes")
    assert m.files_holding("walrus") == []


# Blocks


@pytest.mark.parametrize("choice", [0, 1], ids=["the shown one", "the present one"])
def test_a_nap_after_a_cd(m, shop, blog, choice):
    m.fill(8, "shop {}", cwd=shop)
    m.fill(8, "blog {}", cwd=blog)
    m("nap", "--every", cwd=shop)
    printed = commands(m, refused(m, "nap", "0-7", "It's eight", cwd=blog))
    assert len(printed) == 2
    run_printed(m, printed[choice])
    assert summaries(m) == {["shop 7", "blog 7"][choice]: "It's eight"}


@pytest.mark.parametrize("choice", [0, 1], ids=["the shown one", "the present one"])
def test_forget_after_a_cd(m, shop, blog, choice):
    for folder in (shop, blog):
        m.fill(16, folder.name + " {}", cwd=folder)
        memo.nap(m.api(folder), [("0-7", f"About the {folder.name}")])
    m("zoom", "0-15", cwd=shop)
    printed = commands(m, refused(m, "forget", "0-7", cwd=blog))
    assert len(printed) == 2
    run_printed(m, printed[choice])
    assert list(summaries(m)) == [["blog 7", "shop 7"][choice]]


def test_a_nap_after_a_sync(m, sync):
    m.fill(8, "mine {}")
    m("nap", "--every")
    sync(more=15)
    refused(m, "nap", "0-7", "Eight notes")
    assert summaries(m) == {}
    m("nap", "--every")
    m("nap", "0-7", "Eight notes")
    assert summaries(m) == {"theirs 6": "Eight notes"}


def test_forget_after_a_sync(m, sync):
    m.fill(16, "mine {}")
    m("nap", "0-7", "About mine")
    m("zoom", "0-15")
    sync(more=23)
    other_caller = m.api()
    memo.nap(other_caller, every=True)
    memo.nap(other_caller, [("0-7", "About theirs")])
    refused(m, "forget", "0-7")


def test_a_range_whose_ends_were_shown_in_two_projects_is_refused(m, shop, blog):
    for folder in (shop, blog):
        m.fill(4, folder.name + " {}", cwd=folder)
    m("zoom", 0, cwd=shop)
    m("zoom", 2, cwd=blog)
    (printed,) = commands(m, refused(m, "erase", "0-2", "--yes", cwd=blog))
    run_printed(m, printed)
    assert standing(m, "blog 0") is None and standing(m, "shop 0")


# When plain ids work


@pytest.mark.parametrize("change", CHANGES)
def test_a_plain_id_works_again_after_a_wake(m, sync, change):
    m("note", MINE)
    sync(change)
    before = standing(m, THEIRS)
    m("wake")
    if change == "restore":  # a wake leaves out a note that was replaced
        assert THEIRS in refused(m, *CHANGES[change])
        m("recall", "push")
    m(*CHANGES[change])
    assert standing(m, THEIRS) != before
    assert standing(m, MINE) == (False, False)


def test_a_sync_that_moves_nothing_refuses_nothing(m, machine):
    m("note", MINE)
    other = machine("other", init=False)
    shutil.copytree(m.memory, other.memory)
    other.fill(3)
    shutil.copytree(other.memory, m.memory, dirs_exist_ok=True)
    m("pin", 0)
    assert standing(m, MINE) == (True, False)


def test_an_id_that_was_never_shown_works(m):
    write(m.api(), MINE)
    m("pin", 0)
    assert standing(m, MINE) == (True, False)


def test_an_id_that_names_its_log_works_after_a_cd(m, shop, blog):
    write(m.api(blog), THEIRS)
    m("note", MINE, cwd=shop)
    m("pin", "shop:0", cwd=blog)
    assert (standing(m, MINE), standing(m, THEIRS)) == ((True, False), (False, False))


# Ids that are shown in passing


@pytest.fixture(params=["prompt hook", "nap", "note that asks for a nap"])
def shown_in_passing(request, m, sync):
    """A session saved #0. After a sync, it has had a glimpse of the new #0."""
    m("note", MINE, env=S1)
    if request.param == "prompt hook":
        sync()
        payload = {"hook_event_name": "UserPromptSubmit", "session_id": "s1"}
        payload |= {"cwd": str(m.cwd), "prompt": "Can I push to main?"}
        output = m("hook", "claude", stdin=json.dumps(payload))
    elif request.param == "nap":
        sync(more=6)
        output = m("nap", "--every", env=S1)
    else:
        sync(more=5)
        m("config", "WAKE_LINES=8")
        output = m("note", "The eighth note", env=S1)
        m("config", "WAKE_LINES=96")
    assert re.search(rf"#0 [\d-]* ?{THEIRS}", output)


def test_a_glimpse_of_the_new_note_does_not_count(m, shown_in_passing):
    error = refused(m, *CHANGES["replace"], env=S1)
    assert MINE in error and THEIRS in error


@pytest.mark.parametrize("line", ["wake", "search push", "recall push"])
def test_asking_to_see_it_afterwards_does(m, shown_in_passing, line):
    assert THEIRS in m(*line.split(), env=S1)
    m(*CHANGES["replace"], env=S1)
    assert (standing(m, MINE), standing(m, THEIRS)) == ((False, False), (False, True))


# Callers


@pytest.mark.parametrize("caller, other", [(S1, S2), (S1, {}), ({}, S1)], ids=str)
def test_another_callers_wake_does_not_count(m, sync, caller, other):
    m("note", MINE, env=caller)
    sync()
    m("wake", env=other)
    refused(m, "pin", 0, env=caller)
    m("pin", 0, env=other)
    assert standing(m, THEIRS) == (True, False)


def test_two_sessions_in_two_projects_do_not_disturb_each_other(m, shop, blog):
    m("note", MINE, cwd=shop, env=S1)
    m("note", THEIRS, cwd=blog, env=S2)
    m("pin", 0, cwd=shop, env=S1)
    m("erase", 0, "--yes", cwd=blog, env=S2)
    assert (standing(m, MINE), standing(m, THEIRS)) == ((True, False), None)


def in_a_fresh_shell(m, *words, cwd):
    """As from an agent that starts a shell for each command, and names no session."""
    options = {"capture_output": True, "encoding": "utf-8", "start_new_session": True}
    return subprocess.run([m.launcher, *words], cwd=cwd, env=m.env, **options)


@pytest.mark.parametrize("has_seen_it", [False, True])
def test_a_fresh_shell_is_not_misled_by_a_session_elsewhere(m, shop, blog, has_seen_it):
    write(m.api(shop), MINE)
    if has_seen_it:
        assert MINE in in_a_fresh_shell(m, "wake", cwd=shop).stdout
    m("note", THEIRS, cwd=blog, env=S1)
    m("wake", cwd=blog, env=S1)
    done = in_a_fresh_shell(m, *CHANGES["replace"], cwd=shop)
    assert done.returncode == 0, done.stderr
    assert (standing(m, MINE), standing(m, THEIRS)) == ((False, True), (False, False))


def test_fresh_shells_share_what_they_were_shown(m, shop, blog):
    in_a_fresh_shell(m, "note", MINE, cwd=shop)
    m("note", THEIRS, cwd=blog, env=S1)
    done = in_a_fresh_shell(m, *CHANGES["replace"], cwd=blog)
    assert done.returncode == 1 and MINE in done.stderr
    assert standing(m, THEIRS) == (False, False)


def test_a_session_is_shown_what_its_hook_gives(m, sync):
    start = {"hook_event_name": "SessionStart", "session_id": "s1", "cwd": str(m.cwd)}
    write(m.api(), MINE)
    assert MINE in m("hook", "claude", stdin=json.dumps(start))
    sync()
    refused(m, "pin", 0, env=S1)
    assert THEIRS in m("hook", "claude", stdin=json.dumps(start))
    m("pin", 0, env=S1)
    assert standing(m, THEIRS) == (True, False)


def test_an_mcp_server_is_a_caller(m, sync):
    with server(m) as call:
        call("note", text=MINE)
        sync()
        m("wake")
        before, result = rows(m), call("note", text=NEW, replaces="0")
        assert result["isError"] and rows(m) == before
        assert MINE in str(result) and THEIRS in str(result)
        call("wake")
        assert not call("note", text=NEW, replaces="0")["isError"]
    assert standing(m, THEIRS) == (False, True)


def test_a_memory_object_is_a_caller(m, sync):
    memory = m.api()
    saved = memo.note(memory, MINE)
    sync()
    memo.wake(m.api())
    with pytest.raises(memo.MemoError):
        memo.erase(memory, [saved["id"]], yes=True)
    assert standing(m, MINE) == standing(m, THEIRS) == (False, False)
    memo.wake(memory)
    memo.pin(memory, "0")
    assert standing(m, THEIRS) == (True, False)


def test_two_memory_objects_do_not_disturb_each_other(m, shop, blog):
    one, two = m.api(shop), m.api(blog)
    memo.note(one, MINE)
    memo.note(two, THEIRS)
    memo.pin(one, "0")
    memo.erase(two, ["0"], yes=True)
    assert (standing(m, MINE), standing(m, THEIRS)) == ((True, False), None)


# Listings of several logs


@pytest.mark.parametrize("scope", [["--all"], ["--project", "shop"]], ids=" ".join)
@pytest.mark.parametrize("inside", [False, True], ids=["outside", "inside"])
def test_a_listing_of_several_logs_names_the_log_in_every_id(m, shop, scope, inside):
    write(m.api(), "A walrus everywhere")
    write(m.api(shop), "A walrus in the shop")
    for words in (["wake"], ["recall", "."], ["search", "walrus"], ["timeline"]):
        reply = m.json(*words, *scope, cwd=shop if inside else m.cwd)
        lines = reply.get("lines", []) + reply.get("hits", [])
        assert {line["id"] for line in lines} == {"g0", "shop:0"}, words


# Repeated options


def replaced(m):
    hits = m.json("recall", ".")["hits"]
    return {hit["id"]: hit["replaced_by"] for hit in hits if "replaced_by" in hit}


@pytest.mark.parametrize(
    "words", ["--replaces 3 --replaces 4", "--replaces 3,4", "--replaces=3,4,3"]
)
def test_one_note_replaces_several(m, machine, words):
    m.fill(6)
    m("note", NEW, *words.split())
    copy = machine("copy")
    copy("import", "-", stdin=m("export"))
    assert replaced(m) == replaced(copy) == {"3": "6", "4": "6"}


def test_python_replaces_a_list(m):
    m.fill(6)
    memo.note(m.api(), NEW, replaces=["3", "4"])
    assert replaced(m) == {"3": "6", "4": "6"}


def test_the_pin_of_any_replaced_note_passes_on(m):
    m.fill(6)
    m("pin", 3)
    m("note", NEW, "--replaces", 3, "--replaces", 4)
    assert standing(m, NEW) == (True, False)


def test_one_unknown_id_among_several_saves_nothing(m):
    m.fill(6)
    refused(m, "note", NEW, "--replaces", 9, "--replaces", 3)


@pytest.mark.parametrize(
    "line",
    [
        "note text --expires 1d --expires 2d",
        "search note --limit 1 --limit=2",
        "search note --role user --role note",
        "wake --bytes 1000 --bytes 2000",
        "export --format html --format jsonl",
    ],
)
def test_another_option_with_two_values_is_an_error(m, line):
    m.fill(2)
    option = next(word for word in line.split() if word.startswith("--"))
    assert option in refused(m, *line.split())


def test_an_option_may_repeat_its_value(m):
    m.fill(2)
    assert len(m.json("search", "note", "--limit", 1, "--limit", 1)["hits"]) == 1


# The names of agents and sessions


@pytest.mark.parametrize("text", ["Short", "long " * 99 + "end"], ids=["short", "long"])
@pytest.mark.parametrize("way", ["environment", "import"])
def test_a_name_full_of_backslashes_leaves_a_sound_record(m, way, text):
    name = "\\" * 100
    m("note", "Before")
    if way == "environment":
        options = ["--replaces", 0, "--expires", "1d"]
        m("note", text, *options, env={"CLAUDE_CODE_SESSION_ID": name})
    else:
        row = {"text": text, "agent": name[:20], "session": name}  # the longest allowed
        row |= {"expires": "2099-01-01", "replaces": "a" * 16, "derived": "b" * 16}
        # In a row that is not one of `export`, the last two would be kept as text.
        row |= {"kind": "note", "key": "c" * 16, "id": "1", "project": "global"}
        row["time"] = "2026-06-01"
        m("import", "-", stdin=json.dumps(row))
    m("note", "After")
    data = b"".join(path.read_bytes() for path in m.memory.glob("global/notes-*"))
    assert [len(line) for line in data.splitlines(True)] == [400] * 3
    assert [row["text"] for row in rows(m) if "id" in row] == ["Before", text, "After"]
    m("doctor")
