"""Call a stdio server's tools through the official MCP SDK, under the SDK's own Python.

Usage: mcp_sdk_driver.py MODE COMMAND...
Reads a JSON list of [tool, arguments] from stdin and prints a JSON report.
If ROOT is set, the client offers that address as its one root.
"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters, types


def plain(model):
    return model.model_dump(mode="json", by_alias=True)


async def list_roots(context):
    return types.ListRootsResult(roots=[types.Root(uri=os.environ["ROOT"])])


async def drive(calls, mode, command, *args):
    server = StdioServerParameters(command=command, args=list(args))
    options = {"list_roots_callback": list_roots} if "ROOT" in os.environ else {}
    async with Client(server, mode=mode, read_timeout_seconds=30, **options) as client:
        return {
            "version": client.protocol_version,
            "instructions": client.instructions,
            "tools": plain(await client.list_tools())["tools"],
            "results": [plain(await client.call_tool(*call)) for call in calls],
        }


if __name__ == "__main__":
    json.dump(asyncio.run(drive(json.load(sys.stdin), *sys.argv[1:])), sys.stdout)
