"""`memo mcp`, spoken to in raw JSON-RPC."""

import json
import subprocess
import threading

import pytest
from support.mcp import TOOLS, request, serve, tool, use
from support.reading import rows


@pytest.mark.parametrize(
    "asked, given", [("2024-11-05", "2024-11-05"), ("2099-01-01", "2025-11-25")]
)
def test_the_handshake_agrees_on_a_version(m, asked, given):
    (answer,) = serve(m, request("initialize", protocolVersion=asked))
    result = answer["result"]
    assert (result["protocolVersion"], result["capabilities"]) == (given, {"tools": {}})
    assert (
        "wake tool" in result["instructions"] and "memo " not in result["instructions"]
    )


def test_the_tools_are_the_safe_commands_and_need_no_approval(m):
    tools = {
        each["name"]: each
        for each in serve(m, request("tools/list"))[0]["result"]["tools"]
    }
    assert set(tools) == TOOLS
    assert {
        name for name in tools if not tools[name]["annotations"]["readOnlyHint"]
    } == {"note", "nap", "forget", "restore", "settle"}
    for each in tools.values():
        assert (
            each["annotations"]["destructiveHint"]
            is each["annotations"]["openWorldHint"]
            is False
        )
        assert each["description"] and set(each["inputSchema"]["required"]) <= set(
            each["inputSchema"]["properties"]
        )
    assert [
        answer["error"]["code"] for answer in serve(m, tool("erase"), tool("setup"))
    ] == [-32602] * 2


def test_ids_are_echoed_and_notifications_get_no_answer(m):
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    answers = serve(
        m,
        request("ping", 0),
        notification,
        "",
        request("ping", "a"),
        [request("ping", 2), notification],
    )
    zero, text, two = ({"jsonrpc": "2.0", "id": id, "result": {}} for id in (0, "a", 2))
    assert answers == [zero, text, [two]]


def test_a_bad_message_gets_its_error_and_the_server_goes_on(m):
    bad = ["{", "[" * 100_000, "7", "[]", {"id": 1}, request("server/discover")]
    *errors, last = serve(m, *bad, request("ping"))
    assert [answer["error"]["code"] for answer in errors] == [
        -32700,
        -32700,
        -32600,
        -32600,
        -32600,
        -32601,
    ]
    assert last["result"] == {}


def test_a_bad_call_is_explained_to_the_model(m):
    calls = {
        "needs text": tool("note"),
        "colour": tool("note", text="x", colour="red"),
        "wrong type": tool("note", text="x", pin="yes"),
        "whole number": tool("search", words="x", limit=-1),
        "no #9": tool("zoom", id=9),
        "arguments": request("tools/call", name="note", arguments=["x"]),
    }
    for expected, text in zip(calls, use(m, *calls.values(), fails=True)):
        assert expected in text
    assert m("export") == ""


def test_text_is_saved_as_given(m):
    texts = ["-", "--pin", 'it\'s $5 "or" `so`\nin 東京']
    use(m, *[tool("note", text=text) for text in texts])
    assert [hit["text"] for hit in m.json("recall", ".")["hits"]] == texts


def test_a_nap_is_asked_for_and_answered_with_tools(m):
    m("config", "WAKE_LINES=8")
    m.fill(11)
    asks = use(m, tool("note", text="the twelfth"), tool("nap"), tool("wake"))
    assert all("nap tool" in text and m.launcher not in text for text in asks)
    block = m.json("nap")["due"][0]["id"]
    use(m, tool("nap", summaries=[{"id": block, "text": "Eight notes"}]))
    assert m.json("nap")["due"] == []
    assert m.launcher not in use(m, tool("forget", id="0-7"))[0]


def test_the_project_is_the_servers_folder(m):
    use(m, tool("note", text="The walrus sleeps"), cwd=m.repository("shop"))
    here, everywhere = use(
        m, tool("search", words="walrus"), tool("search", words="walrus", all=True)
    )
    assert '"all": true' in here and "#shop:0" in everywhere


def test_every_reply_fits_the_smallest_cap(m):
    m("config", "WAKE_LINES=1000", "PART_CHARS=1000000")
    m.fill(300, "walrus {} " + "東京" * 100)
    m("note", "-", stdin="long " * 13_000)
    calls = [
        tool("recall", regex="walrus"),
        tool("timeline", when="2026-06"),
        tool("search", words="walrus", limit=99),
    ]
    wake, long, *lists = use(m, tool("wake"), tool("zoom", id="300"), *calls)
    assert max(len(text.encode()) for text in [wake, long, *lists]) <= 20_000
    assert "You are awake." in wake and "#300 " in wake and "long long" in long
    assert "#299 " in lists[0] and "Narrow the pattern" in lists[0]
    assert all("There is more" in text for text in [long, *lists[1:]])


def test_a_missing_memory_fails_the_call_and_not_the_server(m):
    (text,) = use(
        m, tool("wake"), fails=True, env={"MEMORY_DIR": str(m.home / "mistyped")}
    )
    assert "no memory" in text


def test_a_note_is_forgotten_replaced_and_restored_with_tools(m):
    m.fill(3)
    forget = tool("forget", id="0"), tool("forget", id="1", replaced_by="2")
    *_, wake = use(m, *forget, tool("wake"))
    assert "note 2" in wake and "note 0" not in wake and "note 1" not in wake
    assert "[replaced by #2]" in m("zoom", 1)
    *_, wake = use(m, tool("restore", id="0"), tool("restore", id="1"), tool("wake"))
    assert "note 0" in wake and "note 1" in wake


def test_a_wake_says_that_a_project_is_unknown_and_goes_on(m):
    m("note", "Ada prefers tabs")
    use(m, tool("note", text="Port 5433", project="shop"))
    known, text = use(m, tool("wake", project="shop"), tool("wake", project="shpo"))
    assert "There is no project" not in known
    assert "no project 'shpo'. Did you mean shop?" in text and "prefers tabs" in text


def test_a_note_with_no_project_says_where_it_went(m):
    meant = tool("note", text="Likes tabs", **{"global": True})
    plain, meant = use(m, tool("note", text="Use uv"), meant)
    (inside,) = use(m, tool("note", text="Use ruff"), cwd=m.repository("shop"))
    assert "global log" in plain and "global log" not in meant + inside


def test_a_list_is_taken_where_a_command_takes_several_values(m):
    m.fill(3)
    use(m, tool("note", text="merged", replaces=[0, "1"]))
    wake = m("wake")
    assert "note 0" not in wake and "note 1" not in wake and "note 2" in wake


def test_a_note_for_another_project_stays_out_of_this_folders_team_log(m):
    shop = m.repository("shop")
    m("share", cwd=shop)
    m("note", "Shop has a till", cwd=shop)
    use(m, tool("note", text="Blog uses Hugo", project="blog"), cwd=shop)
    shared = tool("note", text="Blog is on port 80", project="blog", team=True)
    use(m, shared, fails=True, cwd=shop)
    use(m, tool("note", text="Shop uses uv", project="shop", team=True), cwd=shop)
    (blog,) = use(m, tool("wake", project="blog"), cwd=shop)
    assert "Blog uses Hugo" in blog and "Shop uses uv" not in blog
    wake = m("wake", cwd=shop)
    assert "Shop uses uv" in wake and "Blog" not in wake


@pytest.mark.parametrize(
    "env, origin",
    [({}, ("codex", None)), ({"CLAUDE_CODE_SESSION_ID": "s7"}, ("claude", "s7"))],
    ids=["the client's name", "the session that started the server"],
)
def test_a_note_records_which_agent_wrote_it(m, env, origin):
    hello = request("initialize", clientInfo={"name": "codex-mcp-client"})
    serve(m, hello, tool("note", text="Use uv"), env=env)
    (row,) = rows(m)
    assert (row["agent"], row.get("session")) == origin


def test_a_client_that_never_names_its_roots_is_served_all_the_same(m):
    shop = m.repository("shop")
    hello = request("initialize", capabilities={"roots": {}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([m.launcher, "mcp"], cwd=shop, env=m.env, **pipes) as server:
        for message in (hello, tool("note", text="Use uv"), request("ping", 2)):
            print(json.dumps(message), file=server.stdin, flush=True)
        limit = threading.Timer(60, server.kill)
        limit.start()
        lines = [server.stdout.readline() for _ in range(4)]
        limit.cancel()
    _, asked, saved, pong = map(json.loads, lines)
    assert asked["method"] == "roots/list" and pong["id"] == 2
    assert "the project shop" in saved["result"]["content"][0]["text"]
