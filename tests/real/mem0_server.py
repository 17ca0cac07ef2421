"""The routes of Mem0's REST server over the real library, whose package has no server.

Run by the Python that has mem0ai: mem0_server.py PORT
"""

import sys

from mem0 import Memory
from support.provider_fakes import DIMENSIONS, KEY, Service, require

STORE = {
    "provider": "qdrant",
    "config": {"path": "qdrant", "embedding_model_dims": DIMENSIONS},
}


class Mem0Server(Service):
    auth = {"X-API-Key": KEY, "Authorization": None}
    routes = {
        "GET /memories": "list",
        "POST /memories": "add",
        "POST /search": "search",
        "DELETE /memories/([^/]+)": "delete",
    }
    memory = Memory.from_config({"vector_store": STORE})

    def list(self, top_k=20, **ids):
        require(
            ids.keys() <= {"user_id", "agent_id", "run_id"},
            "a list is filtered by ids only",
        )
        return 200, self.memory.get_all(filters=ids, top_k=int(top_k))

    def add(self, messages, **options):
        return 200, self.memory.add(messages, **options)

    def search(self, query, filters=None, user_id=None, limit=None, **options):
        """`user_id` and `limit` are for older servers.

        The current one accepts both and ignores `limit`.
        """
        filters = (filters or {}) | ({"user_id": user_id} if user_id else {})
        return 200, self.memory.search(query, filters=filters, **options)

    def delete(self, ref):
        require(self.memory.get(ref), "Memory not found", 404)
        return 200, self.memory.delete(ref)


Mem0Server(int(sys.argv[1])).serve_forever()
