"""Make recorded requests again through a vendor's SDK, which also parses each reply.

Run by a Python that has the SDK: sdk_replay.py TYPE URL KEY, with
[[method, path, fields], ...] on stdin. A path or field that the SDK does not know is an
error.
"""

import json
import re
import sys
from contextlib import suppress


def mem0_cloud(url, key):
    from mem0 import MemoryClient
    from mem0.client import types

    client = MemoryClient(api_key=key, host=url)

    def checked(method, options, *more):
        """This SDK sends anything, so hold the fields to its declared options."""

        def call(**fields):
            unknown = fields.keys() - {*options.model_fields, *more}
            assert not unknown, unknown
            method(**fields)

        return call

    return {
        "GET /v1/ping/": client._validate_api_key,
        "POST /v3/memories/add/": checked(
            client.add, types.AddMemoryOptions, "messages", "user_id"
        ),
        "POST /v3/memories/search/": checked(
            client.search, types.SearchMemoryOptions, "query"
        ),
        "POST /v3/memories/": checked(client.get_all, types.GetAllMemoryOptions),
        "DELETE /v1/memories/([^/]+)/": client.delete,
    }


def zep(url, key):
    from zep_cloud import NotFoundError
    from zep_cloud.client import Zep

    client = Zep(api_key=key, base_url=url)

    def lookup(**fields):
        with suppress(NotFoundError):
            client.user.lookup(**fields)

    return {
        "GET /project": client.project.get,
        "POST /users/lookup": lookup,
        "POST /users": client.user.create,
        "POST /graphs/([^/]+)/episodes": client.graph.episode.add,
        "POST /graphs/([^/]+)/search/episodes": client.graph.search_episodes,
        "POST /graphs/([^/]+)/episodes/list": client.graph.episode.list,
        "DELETE /graphs/([^/]+)/episodes/([^/]+)": client.graph.episode.delete,
    }


def memos_cloud(url, key):
    from memos.api.client import MemOSClient

    client = MemOSClient(api_key=key, base_url=url)
    return {
        "POST /add/message": client.add_message,
        "POST /search/memory": client.search_memory,
        "POST /get/memory": client.get_memory,
        "POST /delete/memory": client.delete_memory,
    }


def main(kind, url, key):
    calls = {"mem0-cloud": mem0_cloud, "zep": zep, "memos-cloud": memos_cloud}[kind](
        url, key
    )
    for method, path, fields in json.load(sys.stdin):
        (match,) = filter(
            None, (re.fullmatch(route, f"{method} {path}") for route in calls)
        )
        calls[match.re.pattern](*match.groups(), **fields)


if __name__ == "__main__":
    main(*sys.argv[1:])
