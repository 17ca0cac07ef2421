"""`memo mcp` in the 2026-07-28 version, which has no handshake."""

import pytest
from support.mcp import TOOLS, request, serve

META = "io.modelcontextprotocol/"
VERSION = "2026-07-28"
NOTE = {"name": "note", "arguments": {"text": "The shop sells oolong."}}
ROOTS = {"roots": {}}


def stateless(method, version=VERSION, can=(), **params):
    meta = {
        META + "protocolVersion": version,
        META + "clientInfo": {"name": "test", "version": "1"},
        META + "clientCapabilities": dict(can),
    }
    return request(method, _meta=meta, **params)


def note_in(*folders):
    roots = {"roots": [{"uri": folder.as_uri()} for folder in folders]}
    return stateless("tools/call", can=ROOTS, inputResponses={"roots": roots}, **NOTE)


def results(m, *messages):
    return [answer["result"] for answer in serve(m, *messages)]


def notes_by_log(m):
    return {
        log["name"]: log["notes"] for log in m.json("status")["logs"] if log["notes"]
    }


def test_every_result_says_what_it_is_and_who_gave_it(m):
    found, listed, called = every = results(
        m,
        stateless("server/discover"),
        stateless("tools/list"),
        stateless("tools/call", **NOTE),
    )
    assert VERSION in found["supportedVersions"] and "wake" in found["instructions"]
    assert {tool["name"] for tool in listed["tools"]} == TOOLS
    assert "Saved as #" in called["content"][0]["text"]
    for result in every:
        assert result["resultType"] == "complete"
        assert result["_meta"][META + "serverInfo"]["name"] == "memo"
    for result in found, listed:
        assert (result["ttlMs"], result["cacheScope"]) == (0, "private")


def test_an_unknown_version_is_refused_with_those_that_are_spoken(m):
    (answer,) = serve(m, stateless("tools/call", "2099-01-01", **NOTE))
    error = answer["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    assert {VERSION, "2025-11-25"} <= set(error["data"]["supported"])
    assert notes_by_log(m) == {}


@pytest.mark.parametrize(
    "message, code",
    [
        (stateless("resources/list"), -32601),
        (stateless("initialize"), -32601),
        (stateless("ping"), -32601),
        (request("server/discover"), -32601),
        (stateless("tools/call"), -32602),
        (stateless("tools/call", name="erase"), -32602),
    ],
)
def test_a_bad_request_is_an_error_and_the_server_goes_on(m, message, code):
    refused, answered = serve(m, message, stateless("tools/list"))
    assert refused["error"]["code"] == code and "result" in answered


@pytest.mark.parametrize(
    "odd",
    [7, "text", [], [7], {}, {"roots": 7}, {"roots": [7]}]
    + [{"roots": [{"uri": uri}]} for uri in (7, "file://[", "file:///a%00b", "")],
)
@pytest.mark.parametrize("place", ["_meta", "arguments", "inputResponses", "roots"])
def test_a_field_of_an_odd_shape_does_not_stop_the_server(m, place, odd):
    message = note_in()
    params = message["params"]
    (params["inputResponses"] if place == "roots" else params)[place] = odd
    _, answered = serve(m, message, stateless("tools/list"))
    assert "result" in answered


def test_a_client_with_roots_is_asked_for_them_before_anything_is_saved(m):
    (result,) = results(m, stateless("tools/call", can=ROOTS, **NOTE))
    assert result["resultType"] == "input_required"
    assert result["inputRequests"] == {"roots": {"method": "roots/list"}}
    assert notes_by_log(m) == {}


def test_each_call_goes_by_its_own_roots(m):
    shop, depot = m.repository("shop"), m.repository("depot")
    results(m, note_in(shop, depot), stateless("tools/call", **NOTE), note_in(depot))
    assert notes_by_log(m) == {"shop": 1, "global": 1, "depot": 1}


def test_a_call_that_names_its_project_needs_no_roots(m):
    arguments = {"text": "Oolong.", "project": str(m.repository("shop"))}
    results(m, stateless("tools/call", can=ROOTS, name="note", arguments=arguments))
    assert notes_by_log(m) == {"shop": 1}


def test_a_client_may_fall_back_to_the_handshake(m):
    hello = request("initialize", protocolVersion="2025-11-25", capabilities={})
    probe = stateless("server/discover", can=ROOTS)
    *_, called = results(m, probe, hello, request("tools/call", **NOTE))
    assert not called["isError"] and "resultType" not in called


def test_a_request_without_the_clients_capabilities_is_refused(m):
    message = stateless("tools/list")
    del message["params"]["_meta"][META + "clientCapabilities"]
    assert serve(m, message)[0]["error"]["code"] == -32602


def test_the_descriptions_say_to_wake_first_and_with_no_folder_to_name_the_project(m):
    def descriptions(**options):
        (answer,) = serve(m, stateless("tools/list"), **options)
        return {tool["name"]: tool["description"] for tool in answer["result"]["tools"]}

    in_a_project = descriptions(cwd=m.repository("shop"))
    assert "before anything else" in in_a_project["wake"]
    assert "`project`" not in in_a_project["note"]
    system = m.home / "Windows" / "System32"
    system.mkdir(parents=True)
    nowhere = descriptions(cwd=system, env={"SYSTEMROOT": str(system.parent)})
    assert "`project`" in nowhere["wake"] and "`project`" in nowhere["note"]
