"""Loopback stand-ins for the services that tests cannot run.

They are written from the documented schemas, and refuse a wrong key, and any route,
field or filter that they do not model.
"""

import json
import math
import re
import sys
import threading
import uuid
import zlib
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY = "key-for-tests"
DIMENSIONS = 64
CREATED = "2026-06-01T09:00:00Z"

Request = namedtuple("Request", "method path query headers body")
Memory = namedtuple("Memory", "owner text metadata")


class Refusal(Exception):
    """An HTTP status and the reason for it."""


def require(condition, reason, status=400):
    if not condition:
        raise Refusal(status, reason)


def words(text):
    return re.findall(r"\w+", text.lower())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = json.loads(
            self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}"
        )
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, body
        )
        status, reply = self.server.answer(request)
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Service(ThreadingHTTPServer):
    """A JSON service that records its requests. It serves inside a `with` block.

    `routes` maps a pattern to a method, which gets the pattern's groups and then the
    query and the body as keyword arguments. So each signature below is that call's
    schema.
    """

    prefix = ""
    auth = {}
    routes = {}

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.requests = []
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            try:
                return self.dispatch(request)
            except Refusal as refusal:
                return self.error(*refusal.args)
            except (TypeError, ValueError, KeyError) as mismatch:
                return self.error(400, repr(mismatch))

    def dispatch(self, request):
        require(
            all(request.headers[name] == value for name, value in self.auth.items()),
            "bad key",
            401,
        )
        require(
            not request.body or "json" in request.headers.get("Content-Type", ""),
            "not JSON",
        )
        for pattern, name in self.routes.items():
            match = re.fullmatch(
                pattern, f"{request.method} {request.path.removeprefix(self.prefix)}"
            )
            if match and request.path.startswith(self.prefix):
                return getattr(self, name)(
                    *match.groups(), **request.query, **request.body
                )
        raise Refusal(404, "no such route")

    def error(self, status, reason):
        return status, {"detail": reason}


class Models(Service):
    """An OpenAI-style endpoint: hashed word counts as embeddings, and a mute chat."""

    prefix = "/v1"
    routes = {"POST /embeddings": "embed", "POST /chat/completions": "chat"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}

    def embed(self, input, model, **_):
        texts = [input] if isinstance(input, str) else input
        require(texts, "no input")
        data = [
            {"object": "embedding", "index": i, "embedding": self.vector(t)}
            for i, t in enumerate(texts)
        ]
        return 200, {
            "object": "list",
            "model": model,
            "data": data,
            "usage": self.usage,
        }

    def chat(self, model, **_):
        choice = {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": "{}"},
        }
        return 200, {
            "id": "1",
            "created": 0,
            "model": model,
            "choices": [choice],
            "usage": self.usage,
        }

    @staticmethod
    def vector(text):
        counts = [0] * DIMENSIONS
        for word in words(text) or [""]:
            counts[zlib.crc32(word.encode()) % DIMENSIONS] += 1
        length = math.hypot(*counts)
        return [count / length for count in counts]


class Store(Service):
    """A service that keeps memories. Its ids count up, so its replies repeat."""

    key = KEY

    def __init__(self):
        super().__init__()
        self.memories = {}
        self.issued = 0

    def new_id(self):
        self.issued += 1
        return str(uuid.UUID(int=self.issued, version=4))

    def keep(self, owner, text, metadata):
        ref = self.new_id()
        self.memories[ref] = Memory(owner, text, metadata or {})
        return ref

    def ranked(self, query, wanted):
        """(score, id, memory), best first. As with vectors, unrelated ones rank too."""
        asked = set(words(query))
        rows = [
            (
                len(asked.intersection(words(memory.text))) / (len(asked) or 1),
                ref,
                memory,
            )
            for ref, memory in self.memories.items()
            if wanted(memory)
        ]
        return sorted(rows, key=lambda row: -row[0])

    def texts(self, team):
        with self.lock:
            return [memory.text for memory in self.memories.values()]


class Mem0Cloud(Store):
    """Keeps equal texts in one scope once, with the first one's id and metadata."""

    type = "mem0-cloud"
    auth = {"Authorization": f"Token {KEY}"}
    routes = {
        "GET /v1/ping/": "ping",
        "POST /v3/memories/add/": "add",
        "POST /v3/memories/search/": "search",
        "POST /v3/memories/": "list",
        "DELETE /v1/memories/([^/]+)/": "delete",
    }

    def ping(self):
        return 200, {
            "status": "ok",
            "org_id": "org",
            "project_id": "project",
            "user_email": "a@example.com",
        }

    def add(
        self,
        messages,
        user_id,
        infer=True,
        metadata=None,
        timestamp=0,
        expiration_date=None,
    ):
        require(isinstance(timestamp, int), "timestamp is in whole seconds")
        if infer:  # The extracting model may keep nothing, and this one never does.
            return 200, {"event_id": self.new_id(), "status": "PENDING"}
        results = []
        for text in (message["content"] for message in messages):
            same = (
                ref
                for ref, memory in self.memories.items()
                if memory[:2] == (user_id, text)
            )
            ref = next(same, None) or self.keep(user_id, text, metadata)
            results.append({"id": ref, "data": {"memory": text}, "event": "ADD"})
        return 200, {
            "event_id": self.new_id(),
            "status": "SUCCEEDED",
            "results": results,
        }

    def search(self, query, filters, top_k=10, threshold=0.1):
        require(query.strip() and 1 <= top_k <= 1000, "bad query or top_k")
        return 200, {
            "results": [
                hit for hit in self.hits(query, filters) if hit["score"] >= threshold
            ][:top_k]
        }

    def list(self, filters, page=1, page_size=100):
        hits, size = self.hits("", filters), int(page_size)
        require(size <= 200, "page_size is at most 200")
        return 200, {
            "count": len(hits),
            "next": None,
            "results": hits[(int(page) - 1) * size :][:size],
        }

    def delete(self, ref):
        require(self.memories.pop(ref, None), "Memory not found", 404)
        return 200, {"message": "Memory deleted successfully!"}

    def hits(self, query, filters):
        return [
            {
                "id": ref,
                "memory": m.text,
                "score": score,
                "metadata": m.metadata,
                "created_at": CREATED,
            }
            for score, ref, m in self.ranked(
                query, lambda memory: self.matches(memory, filters)
            )
        ]

    def matches(self, memory, filters):
        tests = {
            "AND": lambda parts: all(self.matches(memory, part) for part in parts),
            "OR": lambda parts: any(self.matches(memory, part) for part in parts),
            "user_id": lambda user: memory.owner == user,
            "metadata": lambda pairs: pairs.items() <= memory.metadata.items(),
        }
        return all(tests[field](value) for field, value in filters.items())


class Zep(Store):
    type = "zep"
    prefix = "/api/v4"
    auth = {"Authorization": f"Api-Key {KEY}"}
    routes = {
        "GET /project": "project",
        "POST /users/lookup": "find_user",
        "POST /users": "create_user",
        "POST /graphs/([^/]+)/episodes": "add",
        "POST /graphs/([^/]+)/search/episodes": "search",
        "POST /graphs/([^/]+)/episodes/list": "list",
        "DELETE /graphs/([^/]+)/episodes/([^/]+)": "delete",
    }

    def __init__(self):
        super().__init__()
        self.users = {}
        self.replies = {}

    def dispatch(self, request):
        key = request.headers["Idempotency-Key"]
        if key is None:
            return super().dispatch(request)
        require(uuid.UUID(key).version == 4, "Idempotency-Key is not a UUID4")
        if key not in self.replies:
            self.replies[key] = super().dispatch(request)
        return self.replies[key]

    def error(self, status, reason):
        return status, {
            "error": {"code": "refused", "message": reason, "request_id": "1"}
        }

    def project(self):
        return 200, {"uuid": str(uuid.UUID(int=0, version=4)), "name": "tests"}

    def find_user(self, user_id):
        require(user_id in self.users, "no such user", 404)
        return 200, self.users[user_id]

    def create_user(self, user_id):
        require(user_id not in self.users, "the user exists", 409)
        self.users[user_id] = {
            "user_id": user_id,
            "uuid": self.new_id(),
            "graph_uuid": self.new_id(),
        }
        return 201, self.users[user_id]

    def owner(self, graph):
        uuid.UUID(graph)  # A name in the path is a 400.
        owners = [
            name
            for name, user in self.users.items()
            if graph in (user["uuid"], user["graph_uuid"])
        ]
        require(owners, "no such graph", 404)
        return owners[0]

    def add(
        self,
        graph,
        data,
        type="text",
        metadata=None,
        reference_time=None,
        source_description=None,
    ):
        require(
            len(data) <= 10_000 and len(metadata or {}) <= 10,
            "too much text or metadata",
        )
        episode = {
            "uuid": self.keep(self.owner(graph), data, metadata),
            "content": data,
            "processed": False,
        }
        return 202, {"episode": episode, "task": {"uuid": self.new_id()}}

    def search(self, graph, query, page_size=10, reranker="rrf", filters=None):
        require(
            0 < len(query) <= 400 and 1 <= int(page_size) <= 50,
            "bad query or page_size",
        )
        scores = ("score", "relevance") if reranker == "cross_encoder" else ("score",)
        return 200, {
            "items": self.episodes(graph, query, filters, scores)[: int(page_size)]
        }

    def list(self, graph, page_size=10, filters=None):
        return 200, {"items": self.episodes(graph, "", filters, ())[: int(page_size)]}

    def delete(self, graph, ref):
        self.owner(graph)
        require(self.memories.pop(ref, None), "no such episode", 404)
        return 202, {"task": {"uuid": self.new_id()}}

    def episodes(self, graph, query, filters, scores):
        owner, group = (
            self.owner(graph),
            filters["metadata_filters"] if filters else {"type": "and"},
        )
        return [
            {
                "uuid": ref,
                "content": m.text,
                "metadata": m.metadata,
                "reference_time": CREATED,
            }
            | dict.fromkeys(scores, score)
            for score, ref, m in self.ranked(
                query, lambda m: m.owner == owner and self.matches(m, **group)
            )
        ]

    def matches(self, memory, type, filters=(), groups=()):
        def holds(property_name, operator, value=None):
            found = memory.metadata.get(property_name)
            return found in {"eq": [value], "in": value, "is_null": [None]}[operator]

        results = [holds(**test) for test in filters] + [
            self.matches(memory, **group) for group in groups
        ]
        return {"and": all, "or": any}[type](results)


class MemosCloud(Store):
    """Rewords what it is told and returns no `info`: the service promises neither back.

    Its many optional fields pass here; the comparison with the SDK checks their names.
    """

    type = "memos-cloud"
    prefix = "/api/openmem/v1"
    auth = {"Authorization": f"Token {KEY}"}
    routes = {
        "POST /add/message": "add",
        "POST /search/memory": "search",
        "POST /get/memory": "list",
        "POST /delete/memory": "delete",
    }

    def error(self, status, reason):
        return 200, {
            "code": {401: 40132, 404: 40307}.get(status, 40000),
            "message": reason,
            "data": None,
        }

    def ok(self, **data):
        return 200, {"code": 0, "message": "ok", "data": data}

    def add(self, user_id, conversation_id, messages, info=None, **_options):
        require(
            len(user_id) <= 100 and len(conversation_id) <= 100, "an id is too long"
        )
        for message in messages:
            self.keep(user_id, f"The user said: {message['content']}", info)
        return self.ok(success=True, task_id=self.new_id(), status="running")

    def search(
        self,
        user_id,
        query,
        memory_limit_number=6,
        relativity=None,
        filter=None,
        **_options,
    ):
        require(query and memory_limit_number <= 25, "bad query or limit")
        least = 0.45 if relativity is None else relativity
        hits = [
            hit
            for hit in self.hits(user_id, query, filter)
            if hit["relativity"] >= least
        ]
        return self.ok(
            memory_detail_list=hits[:memory_limit_number], preference_detail_list=[]
        )

    def list(self, user_id, page=1, size=10, filter=None, **_options):
        require(size <= 50, "size is at most 50")
        hits = self.hits(user_id, "", filter)
        return self.ok(
            memory_detail_list=hits[(page - 1) * size :][:size], total=len(hits)
        )

    def delete(self, memory_ids):
        require(memory_ids, "memory_ids is empty")
        for ref in memory_ids:
            require(self.memories.pop(ref, None), "no such memory", 404)
        return self.ok(success=True)

    def hits(self, user, query, filters):
        ((joiner, tests),) = (filters or {"and": []}).items()
        join = {"and": all, "or": any}[joiner]

        def wanted(memory):
            return memory.owner == user and join(
                test.items() <= memory.metadata.items() for test in tests
            )

        same = {"memory_key": "A note", "tags": [], "create_time": 1780304400000}
        return [
            {"id": ref, "memory_value": memory.text, "relativity": score, **same}
            for score, ref, memory in self.ranked(query, wanted)
        ]


class Paxm(Store):
    """The service behind a paxm plugin. It has no batch call, and names its refs."""

    type = "jsonrpc"
    routes = {"POST /": "call"}
    plugin = """#!{python} -IS
import http.client, sys
service = http.client.HTTPConnection("127.0.0.1", {port})
headers = {{"Content-Type": "application/json"}}
service.request("POST", "/", sys.stdin.buffer.readline(), headers)
print(service.getresponse().read().decode())
"""

    def __init__(self):
        super().__init__()
        self.items = {}

    @classmethod
    def write_plugin(cls, path, port):
        path.write_text(cls.plugin.format(python=sys.executable, port=port))
        path.chmod(0o700)
        return path

    def call(self, jsonrpc, id, method, params):
        require(jsonrpc == "2.0" and isinstance(id, str), "the id must be a string")
        names = ("health", "capabilities", "put", "search", "delete")
        run = {f"paxm.{name}": getattr(self, name) for name in names}.get(method)
        try:
            reply = (
                {"result": run(**params)}
                if run
                else {"error": {"code": -32601, "message": method}}
            )
        except (Refusal, TypeError) as mismatch:
            reply = {"error": {"code": -32602, "message": repr(mismatch)}}
        return 200, {"jsonrpc": "2.0", "id": id, **reply}

    def health(self):
        return {"ok": True}

    def capabilities(self):
        return {"put_batch": False, "delete": True, "attribution": True}

    def put(self, text, metadata=None, **item):
        require(
            all(isinstance(value, str) for value in (metadata or {}).values()),
            "metadata holds strings",
        )
        same = (
            ref
            for ref in self.memories
            if item.get("id") and self.items[ref].get("id") == item["id"]
        )
        ref = next(same, None) or self.keep(None, text, metadata)
        self.items[ref] = item
        return {"ref": {"id": ref}}

    def search(self, text, limit=10, filters=None, **_context):
        rows = self.ranked(
            text, lambda memory: (filters or {}).items() <= memory.metadata.items()
        )
        hits = [
            self.items[ref]
            | {"id": ref, "text": m.text, "metadata": m.metadata, "relevance": score}
            for score, ref, m in rows[:limit]
        ]
        return {"hits": hits} if hits else None

    def delete(self, id, provider=None):
        self.memories.pop(id, None)
        return {}


class PlainPaxm(Paxm):
    """A plugin that ignores the caller's ids and filters, and finds only by words."""

    def put(self, text, metadata=None, id=None, **item):
        return super().put(text, metadata, **item)

    def search(self, text, limit=10, **_ignored):
        found = super().search(text, limit) or {"hits": []}
        return {"hits": [hit for hit in found["hits"] if hit["relevance"]]}
