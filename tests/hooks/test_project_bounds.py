"""Hooks, backfill, MCP and providers keep each project's text to itself."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from support.hooks import FACT, QUESTION, ask, hook
from support.mcp import request, serve, tool, use
from support.projects import found, plain, texts
from support.providers import Server, add
from support.reading import turns
from support.transcripts import Transcript

# Hooks and backfill


def test_a_plain_folders_notes_and_turns_reach_no_other_project(m):
    m.fill(60, "Crate {} was weighed at the dock")
    transcript = Transcript(m)
    acme = m.cwd = plain(m, "acme")
    m("note", FACT)
    transcript.say("user", FACT + ", I said")
    assert transcript.stop() == [FACT + ", I said"]
    m.cwd = m.repository("rival")
    assert "48213" not in hook(m, "SessionStart", session_id="s2")
    assert "48213" not in ask(m, QUESTION, session_id="s3")
    assert "48213" in ask(m, QUESTION, session_id="s4", cwd=str(acme))


def test_hooks_capture_nothing_from_an_ignored_folder(m):
    transcript = Transcript(m)
    m.cwd = m.repository("private")
    m("project", "ignore")
    ask(m, "walrus asked")
    assert m.files_holding("walrus") == []
    hook(m, "Stop", last_assistant_message="walrus answered")
    transcript.say("user", "walrus said")
    assert transcript.stop() == []
    m("project", "ignore", "--off")
    transcript.say("user", "heron said")
    assert transcript.stop() == ["heron said"]
    assert m.files_holding("walrus") == []


@pytest.mark.parametrize("is_gone", [False, True])
def test_backfill_leaves_out_an_ignored_folder_and_says_so(m, is_gone):
    transcript, private = Transcript(m), plain(m, "private")
    m("project", "ignore", cwd=private)
    transcript.say("user", "walrus said", cwd=str(private / "sub"))
    transcript.path = transcript.path.with_name("s2.jsonl")
    transcript.say("user", "heron said", cwd=str(plain(m, "open")), sessionId="s2")
    if is_gone:
        private.rmdir()
    assert "ignored" in m("backfill", "claude")
    assert turns(m) == ["heron said"]
    private.mkdir(exist_ok=True)
    m("project", "ignore", "--off", cwd=private)
    m("backfill", "claude")
    assert sorted(turns(m)) == ["heron said", "walrus said"]


def test_an_erased_project_is_not_backfilled_again(m):
    Transcript(m).say("user", "walrus said", cwd=str(m.repository("shop")))
    m("backfill", "claude")
    m("project", "erase", "shop", "--yes")
    m.drop_caches()
    m("backfill", "claude")
    assert m.files_holding("walrus") == []


# MCP


@contextmanager
def client(m, roots):
    """Sends a message to a server, and answers its requests until it has replied."""
    with subprocess.Popen(
        [m.launcher, "mcp"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        cwd=m.cwd,
        env=m.env,
    ) as server:

        def send(message):
            print(json.dumps(message), file=server.stdin, flush=True)
            while "id" in message and "method" in message:
                answer = json.loads(server.stdout.readline())
                if answer.get("method") != "roots/list":
                    assert not answer["result"].get("isError"), answer
                    return
                listed = {"roots": [{"uri": root.as_uri()} for root in roots]}
                send({"jsonrpc": "2.0", "id": answer["id"], "result": listed})

        send(request("initialize", capabilities={"roots": {"listChanged": True}}))
        yield send


def test_the_project_is_the_clients_root_as_that_changes(m):
    shop, blog = m.repository("the café"), plain(m, "blog")
    roots = [shop, blog]
    with client(m, roots) as send:
        send(tool("note", text="in shop"))
        del roots[0]
        send({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
        send(tool("note", text="in blog"))
    assert (texts(m, shop), texts(m, blog)) == ({"in shop"}, {"in blog"})


def test_of_several_roots_the_one_that_the_server_started_in_wins(m):
    shop, m.cwd = m.repository("shop"), m.repository("blog")
    with client(m, [shop, m.cwd]) as send:
        send(tool("note", text="in blog"))
    assert (texts(m, shop), texts(m, m.cwd)) == (set(), {"in blog"})


def test_a_client_that_never_lists_its_roots_is_still_served(m):
    start = request("initialize", capabilities={"roots": {}})
    shop = m.repository("shop")
    *_, last = serve(m, start, tool("note", text="in shop"), cwd=shop)
    assert not last["result"]["isError"] and found(m, cwd=shop) == {"0": "in shop"}


@pytest.mark.parametrize("variable", ["CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR"])
def test_the_hosts_variable_names_the_project(m, variable):
    shop = m.repository("shop")
    use(m, tool("note", text="in shop"), cwd="/", env={variable: str(shop)})
    assert found(m, "--all") == {"shop:0": "in shop"}


def test_every_tool_takes_a_project_by_name_or_folder_for_one_call(m):
    start, listed = serve(m, request("initialize"), request("tools/list"))
    assert "`project`" in start["result"]["instructions"]
    for each in listed["result"]["tools"]:
        assert "project" in each["inputSchema"]["properties"]
    *_, wake, zoom, other = use(
        m,
        tool("note", text="by folder", project=str(m.repository("shop"))),
        tool("note", text="by name", project="shop"),
        tool("note", text="a new one", project="acme"),
        tool("note", text="everywhere"),
        tool("wake", project="shop"),
        tool("zoom", id="1", project="shop"),
        tool("recall", regex=".", project="acme"),
    )
    assert "by folder" in wake and "by name" in zoom and "by name" not in other
    assert found(m, "--all") == {
        "g0": "everywhere",
        "acme:0": "a new one",
        "shop:0": "by folder",
        "shop:1": "by name",
    }


def test_a_mistyped_project_is_not_taken_for_an_empty_one(m):
    m("note", "in shop", cwd=m.repository("shop"))
    (answer,) = serve(m, tool("recall", regex=".", project="shpo"))
    assert "Did you mean shop?" in answer["result"]["content"][0]["text"]


def test_the_note_tool_obeys_ignore(m):
    private = m.repository("private")
    m("note", "before", cwd=private)
    m("project", "ignore", cwd=private)
    use(m, tool("note", text="hush", project=str(private)), fails=True)
    use(m, tool("note", text="hush"), cwd=private, fails=True)
    assert m.files_holding("hush") == []


# Providers


@pytest.fixture
def server():
    with Server() as running:
        yield running


def test_a_provider_loses_an_erased_projects_notes(m, server):
    add(m, server, "projects=all")
    m("note", "in shop", cwd=m.repository("shop"))
    m("note", "in blog", cwd=m.repository("blog"))
    m("provider", "push")
    assert sorted(server.held()) == ["in blog", "in shop"]
    m("project", "erase", "shop", "--yes")
    m("provider", "push")
    assert sorted(server.held()) == ["in blog"]


def test_a_provider_holds_a_moved_note_once_and_for_its_new_project(m, server):
    add(m, server, "projects=all")
    m("note", "walrus discount")
    m("provider", "push")
    m("move", "g0", "shop", cwd=m.repository("shop"))
    m("provider", "push")
    assert sorted(server.held()) == ["walrus discount"]
    assert m.json("search", "walrus", cwd=m.repository("blog"))["hits"] == []
