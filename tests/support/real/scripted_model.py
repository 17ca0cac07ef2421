"""A model that follows a script, served on loopback in the agents' four API dialects.

Every reply opens with THINKING and then makes the next scripted tool call, or answers
when none is left.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple, Optional

THINKING = "Privately weighing marmalade options."


class Call(NamedTuple):
    name: str
    arguments: dict
    namespace: Optional[str] = None


def anthropic(step, id):
    usage = {"input_tokens": 10, "output_tokens": 10}
    message = {
        "id": f"msg_{id}",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
    }
    thinking = [
        {"type": "thinking_delta", "thinking": THINKING},
        {"type": "signature_delta", "signature": id},
    ]
    if isinstance(step, Call):
        stop, block = (
            "tool_use",
            {"type": "tool_use", "id": f"toolu_{id}", "name": step.name, "input": {}},
        )
        delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
    else:
        stop, block = "end_turn", {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": step}
    yield {"type": "message_start", "message": {**message, "usage": usage}}
    blocks = [({"type": "thinking", "thinking": ""}, thinking), (block, [delta])]
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def responses(step, id):
    usage = {"input_tokens": 10, "output_tokens": 10, "total_tokens": 20}
    thinking = {
        "type": "reasoning",
        "id": f"rs_{id}",
        "summary": [{"type": "summary_text", "text": THINKING}],
    }
    if isinstance(step, Call):
        item = {"type": "function_call", "call_id": id, **step._asdict()}
        item["arguments"] = json.dumps(step.arguments)
    else:
        item = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": step}],
        }
    yield {"type": "response.created", "response": {"id": id}}
    yield {"type": "response.output_item.done", "item": thinking}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


def chat(step, id):
    usage = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}
    if isinstance(step, Call):
        function = {"name": step.name, "arguments": json.dumps(step.arguments)}
        call = {"index": 0, "id": id, "type": "function", "function": function}
        stop, delta = "tool_calls", {"tool_calls": [call]}
    else:
        stop, delta = "stop", {"content": step}
    yield {
        "choices": [
            {"index": 0, "delta": {"role": "assistant", "reasoning_content": THINKING}}
        ]
    }
    yield {"choices": [{"index": 0, "delta": delta}]}
    yield {
        "choices": [{"index": 0, "delta": {}, "finish_reason": stop}],
        "usage": usage,
    }
    yield "[DONE]"


def gemini(step, id):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 10, "totalTokenCount": 20}
    if isinstance(step, Call):
        part = {"functionCall": {"name": step.name, "args": step.arguments}}
    else:
        part = {"text": step}
    thinking = {"role": "model", "parts": [{"text": THINKING, "thought": True}]}
    yield {"candidates": [{"content": thinking}]}
    yield {
        "candidates": [
            {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        ],
        "usageMetadata": usage,
    }


DIALECTS = {
    "/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
}


def strings(value):
    """Every string in a JSON value, in order."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        path = self.path.partition("?")[0]
        dialect = next(
            (dialect for end, dialect in DIALECTS.items() if path.endswith(end)), None
        )
        if not dialect:
            return self.send_error(404)
        step = self.server.next_step(json.loads(body))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in dialect(step, uuid.uuid4().hex):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def log_message(self, *args):
        pass


class ScriptedModel(ThreadingHTTPServer):
    """Serves inside a `with` block. `requests` has each one's text since `script`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script([], "")

    def script(self, calls, answer):
        self.calls, self.answer, self.requests = list(calls), answer, []

    def next_step(self, request):
        if not request.get(
            "tools"
        ):  # a client asking for a title, outside the conversation
            return "Untitled"
        self.requests.append("\n".join(strings(request)))
        return self.calls.pop(0) if self.calls else self.answer

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()
