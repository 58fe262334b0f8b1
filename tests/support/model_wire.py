"""How each provider's API spells a request and a scripted reply."""

import json
import shlex
import uuid
from dataclasses import dataclass
from typing import NamedTuple


class Usage(NamedTuple):
    fresh: int
    cache_read: int
    output: int

    @property
    def input(self):
        return self.fresh + self.cache_read


USAGE = Usage(fresh=1000, cache_read=200, output=50)


@dataclass
class Say:
    """Text, which ends the turn. `stop` is the provider's reason for that, if it is not the usual one."""

    text: str
    stop: str | None = ""


@dataclass
class Answer:
    """Structured output, given in the way that the request asks for. It ends the turn."""

    value: object


@dataclass
class Run:
    """A call of the agent's shell tool."""

    command: str


@dataclass
class Write:
    """A call of the agent's own tool for writing files. For Codex it is a shell command."""

    path: object
    text: str


@dataclass
class Call:
    """A call of any tool, by its name."""

    name: str
    arguments: dict


@dataclass
class Request:
    api: str
    body: dict
    path: str
    key: str
    at: float
    headers: dict

    @property
    def _messages(self):
        return self.body.get("messages") or self.body.get("input") or self.body.get("contents") or []

    @property
    def text(self):
        """All that the conversation holds."""
        return "\n".join(_strings(self._messages))

    @property
    def prompt(self):
        """What the user said last."""
        said = [m for m in self._messages if m.get("role") == "user" and not _tool_results(m)]
        return "\n".join(_strings(said[-1:]))

    @property
    def tool_output(self):
        """What the last tool call gave."""
        results = [result for message in self._messages for result in _tool_results(message)]
        return "\n".join(_strings(results[-1:]))

    @property
    def tools(self):
        offered = self.body.get("tools") or []
        return [t.get("name", t.get("type")) for tool in offered for t in tool.get("functionDeclarations", [tool])]

    @property
    def aside(self):
        """Whether a CLI asks this for its own ends."""
        return "title generator" in json.dumps(self.body.get("system", ""))


def _strings(value):
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in ("role", "type", "id", "cache_control")]
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [value] if isinstance(value, str) else []


def _tool_results(message):
    if message.get("type") == "function_call_output":
        return [message["output"]]
    parts = [part for part in message.get("content") or message.get("parts") or [] if isinstance(part, dict)]
    return [part.get("content") for part in parts if part.get("type") == "tool_result"] + [
        part["functionResponse"]["response"] for part in parts if "functionResponse" in part
    ]


def api_of(path):
    ends = {"/messages": "messages", "/responses": "responses", "/completions": "chat", "GenerateContent": "gemini"}
    local = path.startswith("/")
    return next((api for end, api in ends.items() if local and path.partition("?")[0].endswith(end)), None)


def error(api, fail):
    if api == "gemini":
        status = {401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}.get(fail.status, "INTERNAL")
        return json.dumps({"error": {"code": fail.status, "message": fail.message, "status": status}})
    kinds = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}
    kind = fail.code or kinds.get(fail.status, "api_error")
    return json.dumps({"type": "error", "error": {"type": kind, "code": fail.code, "message": fail.message}})


def render(request, reply):
    """A reply, as server-sent events."""
    events = _RENDERERS[request.api](request, _plain(request, reply))
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    stream = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    return stream + "data: [DONE]\n\n" * (request.api == "chat")


def _plain(request, reply):
    """The reply as a Say or a Call, in the terms of the agent that asks."""
    tools = request.tools
    match reply:
        case Answer(value):
            return Call("StructuredOutput", value) if "StructuredOutput" in tools else Say(json.dumps(value))
        case Write(path, text) if request.api == "responses":
            return _plain(request, Run(f"printf %s {shlex.quote(text)} > {shlex.quote(str(path))}"))
        case Write(path, text) if "bash" in tools:
            return Call("write", {"filePath": str(path), "content": text})
        case Write(path, text):
            return Call("write_file" if request.api == "gemini" else "Write", {"file_path": str(path), "content": text})
        case Run(command) if request.api == "responses":
            return Call("exec_command", {"cmd": command, "yield_time_ms": 30000})
        case Run(command):
            name = "run_shell_command" if request.api == "gemini" else "bash" if "bash" in tools else "Bash"
            return Call(name, {"command": command, "description": "Run a command"})
    return reply


def _id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _stop(reply, usual):
    return usual if reply.stop == "" else reply.stop


def _messages(request, reply):
    if says := isinstance(reply, Say):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text}
    else:
        block = {"type": "tool_use", "id": _id("toolu"), "name": reply.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    usage = {
        "input_tokens": USAGE.fresh,
        "cache_read_input_tokens": USAGE.cache_read,
        "cache_creation_input_tokens": 0,
        "output_tokens": 1,
    }
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "content": [], "usage": usage}
    stop = {"stop_reason": _stop(reply, "end_turn") if says else "tool_use"}
    return [
        {"type": "message_start", "message": {**message, "model": request.body["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": USAGE.output}},
        {"type": "message_stop"},
    ]


def _responses(request, reply):
    if isinstance(reply, Say):
        content = [{"type": "output_text", "text": reply.text}]
        item = {"type": "message", "role": "assistant", "id": _id("msg"), "content": content}
    else:
        arguments = json.dumps(reply.arguments)
        item = {"type": "function_call", "call_id": _id("call"), "name": reply.name, "arguments": arguments}
    usage = {
        "input_tokens": USAGE.input,
        "input_tokens_details": {"cached_tokens": USAGE.cache_read},
        "output_tokens": USAGE.output,
        "total_tokens": USAGE.input + USAGE.output,
    }
    response = {"id": _id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]


def _chat(request, reply):
    chunk = {"id": _id("chat"), "object": "chat.completion.chunk", "created": 0, "model": request.body["model"]}
    usage = {
        "prompt_tokens": USAGE.input,
        "prompt_tokens_details": {"cached_tokens": USAGE.cache_read},
        "completion_tokens": USAGE.output,
        "total_tokens": USAGE.input + USAGE.output,
    }
    choice = {"index": 0, "delta": {"role": "assistant", "content": reply.text}, "finish_reason": _stop(reply, "stop")}
    return [{**chunk, "choices": [choice]}, {**chunk, "choices": [], "usage": usage}]


def _gemini(request, reply):
    says = isinstance(reply, Say)
    part = {"text": reply.text} if says else {"functionCall": {"name": reply.name, "args": reply.arguments}}
    usage = {
        "promptTokenCount": USAGE.input,
        "cachedContentTokenCount": USAGE.cache_read,
        "candidatesTokenCount": USAGE.output,
        "totalTokenCount": USAGE.input + USAGE.output,
    }
    candidate = {"index": 0, "content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


_RENDERERS = {"messages": _messages, "responses": _responses, "chat": _chat, "gemini": _gemini}
