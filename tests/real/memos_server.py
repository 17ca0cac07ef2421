"""Start the MemOS server offline.

Run by the Python that has MemoryOS: memos_server.py PORT
"""

import sys

import uvicorn
from chonkie import tokenizer

# The chunker would download this tokenizer at start.
tokenizer._chonkie_tokenizer_classes["gpt2"] = tokenizer.WordTokenizer
uvicorn.run("memos.api.server_api:app", host="127.0.0.1", port=int(sys.argv[1]))
