"""A provider to add to a memory, and what memo reports of it."""

from support.provider_fakes import KEY, Mem0Cloud, require


class Server(Mem0Cloud):
    """Keeps every copy it is sent, so that doubling shows. It refuses `refused`."""

    refused = ()

    def add(self, messages, user_id, metadata, **_):
        require(messages[0]["content"] not in self.refused, "never", 422)
        return 200, {
            "results": [{"id": self.keep(user_id, messages[0]["content"], metadata)}]
        }

    def knows(self, *texts, **metadata):
        for text in texts:
            self.keep("tester", text, metadata)

    def held(self):
        return self.texts("tester")

    def queries(self):
        return [
            request.body["query"]
            for request in self.requests
            if "query" in request.body
        ]


def add(m, server, *options, name="team", **where):
    if not any(option.startswith("timeout=") for option in options):
        options += ("timeout=30",)
    return m(
        "provider",
        "add",
        name,
        "mem0-cloud",
        f"url={server.url}",
        f"key={KEY}",
        *options,
        **where,
    )


def report(m):
    return m.json("provider", "list")["providers"][0]
