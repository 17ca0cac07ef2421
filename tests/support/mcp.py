"""A client of memo's MCP server."""

import json

TOOLS = {
    "wake",
    "note",
    "nap",
    "recall",
    "search",
    "zoom",
    "forget",
    "restore",
    "settle",
    "timeline",
    "status",
}


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method} | (
        {"params": params} if params else {}
    )


def tool(name, **arguments):
    return request("tools/call", name=name, arguments=arguments)


def serve(m, *messages, **options):
    """The server's answers to one connection's messages."""
    lines = [
        message if isinstance(message, str) else json.dumps(message)
        for message in messages
    ]
    return [
        json.loads(line)
        for line in m("mcp", stdin="\n".join(lines) + "\n", **options).split("\n")[:-1]
    ]


def use(m, *calls, fails=False, **options):
    """The text of each tool call's result."""
    results = [answer["result"] for answer in serve(m, *calls, **options)]
    assert [result["isError"] for result in results] == [fails] * len(calls), results
    return [result["content"][0]["text"] for result in results]
