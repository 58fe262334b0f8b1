"""`llm` steps straight to the Anthropic API or an OpenAI-compatible server, through the official SDKs."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from queue import Empty, SimpleQueue
from typing import Any

from sluiceway.kernel.errors import Diagnostic, StepError
from sluiceway.steps.agents import failures
from sluiceway.steps.agents.adapter import Adapter, Event, Turn
from sluiceway.steps.agents.prices import Tokens
from sluiceway.steps.agents.spec import Agent, Llm
from sluiceway.steps.extras import how_to_install

MAX_TOKENS = 32_000
"""The longest answer that is asked of the Anthropic API, which must be given a limit."""


class _Api(Adapter):
    package: str

    def problems(self, spec: Llm | Agent, confined: bool) -> Iterator[Diagnostic]:
        if isinstance(spec, Agent):
            message = (
                f"`{self.cli}` has no tools, so it answers `llm` steps only. Use an agent such as claude or codex."
            )
            yield Diagnostic("cli_unsupported", message)
        if not find_spec(self.package):
            yield Diagnostic("cli_missing", f"`{self.cli}` needs its SDK. {how_to_install(self.package)}")
        if not self.model.name:
            yield Diagnostic("model_unknown", f"`{self.cli}` has no default model. Set `model`.")
        if not self.credentials():
            yield Diagnostic("cli_unauthenticated", f"`{self.cli}` needs a key. Set {self.package.upper()}_API_KEY.")

    def version(self) -> str:
        return f"SDK {metadata.version(self.package)}"

    def credentials(self) -> dict[str, str]:
        raise NotImplementedError

    def connect(self, sdk: Any) -> Any:
        raise NotImplementedError

    def request(self, client: Any, turn: Turn) -> Any:
        """The SDK's stream of events."""
        raise NotImplementedError

    def events(self, turn: Turn) -> Iterator[Event]:
        """The reply, read on another thread so that a cancelled or late step need not wait for the server."""
        sdk = import_module(self.package)
        arrived: SimpleQueue[Event | Exception | None] = SimpleQueue()
        unwanted = threading.Event()

        def read() -> None:
            try:
                with self.connect(sdk) as client, self.request(client, turn) as stream:
                    for event in stream:
                        if unwanted.is_set():
                            break
                        arrived.put(event.to_dict(warnings=False))
            except Exception as error:
                arrived.put(error)
            arrived.put(None)

        threading.Thread(target=read, daemon=True).start()
        try:
            while True:
                turn.attempt.check("transport")
                turn.transcript.tick()
                with suppress(Empty):
                    if (item := arrived.get(timeout=0.05)) is None:
                        return
                    if isinstance(item, Exception):
                        raise self._error(item) from item
                    yield item
        finally:
            unwanted.set()

    def _error(self, error: Exception) -> StepError:
        response, wait = getattr(error, "response", None), None
        # An error in the middle of a stream comes with the 200 that began it.
        status = response.status_code if response is not None and response.status_code >= 400 else None
        with suppress(AttributeError, LookupError, ValueError):
            wait = float(error.response.headers["retry-after"])  # type: ignore[attr-defined]
        spent = "credit balance is too low" in str(error)  # Anthropic answers that with a 400.
        cause = f" ({error.__cause__})" if error.__cause__ and status is None else ""
        if status in (401, 403) and self.cli != self.package:
            cause = "\nAn address is sent no key. Use `cli: openai`, with OPENAI_BASE_URL and OPENAI_API_KEY."
        return failures.provider_error(self.cli, 402 if spent else status, f"{error}{cause}", wait)

    def finished(self, parts: list[str], reason: str | None) -> str:
        if reason is None:
            raise failures.provider_error(self.cli, None, "the reply broke off")
        if reason in ("refusal", "content_filter"):
            raise StepError("worker_error", f"{self.cli}: the provider would not give the answer ({reason})")
        if reason in ("max_tokens", "model_context_window_exceeded", "length"):
            raise StepError(
                "worker_error", f"{self.cli}: the answer was cut off at the model's length limit", "attempt"
            )
        return "".join(parts)


class Anthropic(_Api):
    package = "anthropic"

    def credentials(self) -> dict[str, str]:
        named = {key: self.site.env.get(f"ANTHROPIC_{key.upper()}") for key in ("api_key", "auth_token")}
        return {key: value for key, value in named.items() if value}

    def connect(self, sdk: Any) -> Any:
        return sdk.Anthropic(base_url=self.site.env.get("ANTHROPIC_BASE_URL"), max_retries=0, **self.credentials())

    def request(self, client: Any, turn: Turn) -> Any:
        messages = [{"role": "user", "content": turn.prompt}]
        return client.messages.create(model=self.model.name, max_tokens=MAX_TOKENS, messages=messages, stream=True)

    def answer(self, turn: Turn) -> str:
        parts, reason = [], None
        model, usage = None, {}
        try:
            for event in self.events(turn):
                match event:
                    case {"type": "message_start", "message": message}:
                        model, usage = message["model"], message["usage"]
                    case {"type": "content_block_delta", "delta": {"text": text}}:
                        parts.append(text)
                        turn.transcript.write(text)
                    case {"type": "message_delta", "delta": delta, "usage": counts}:
                        reason = delta.get("stop_reason")
                        usage |= {key: count for key, count in counts.items() if count}
        finally:
            if model:
                turn.used(model, Tokens.of_anthropic(usage))
        return self.finished(parts, reason)


class OpenAI(_Api):
    """`cli` is `openai`, or a server's address. Such a server is sent no key, and its prices are not known."""

    package = "openai"

    def has_price(self, model: str | None) -> bool:
        return self.cli == "openai" and super().has_price(model)

    def credentials(self) -> dict[str, str]:
        key = self.site.env.get("OPENAI_API_KEY") if self.cli == "openai" else "none"
        return {"api_key": key} if key else {}

    def connect(self, sdk: Any) -> Any:
        if self.cli == "openai":
            return sdk.OpenAI(base_url=self.site.env.get("OPENAI_BASE_URL"), max_retries=0, **self.credentials())
        # The SDK would add the headers that the environment holds for OpenAI.
        custom = (line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n"))
        headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], sdk.Omit())
        headers["Authorization"] = "Bearer none"
        return sdk.OpenAI(base_url=self.cli, max_retries=0, default_headers=headers, **self.credentials())

    def request(self, client: Any, turn: Turn) -> Any:
        options: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}}
        if isinstance(turn.schema, dict) and turn.schema.get("type") == "object":
            options["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": turn.schema},
            }
        messages = [{"role": "user", "content": turn.prompt}]
        return client.chat.completions.create(model=self.model.name, messages=messages, **options)

    def answer(self, turn: Turn) -> str:
        parts, reason = [], None
        model, usage, refused = None, None, False
        try:
            for chunk in self.events(turn):
                model, usage = chunk.get("model") or model, chunk.get("usage") or usage
                for choice in chunk.get("choices") or ():
                    reason = choice.get("finish_reason") or reason
                    delta = choice.get("delta") or {}
                    refused |= bool(delta.get("refusal"))
                    parts.append(delta.get("content") or delta.get("refusal") or "")
                    turn.transcript.write(parts[-1])
        finally:
            if usage:
                cache = usage.get("prompt_tokens_details") or {}
                read, written = cache.get("cached_tokens") or 0, cache.get("cache_write_tokens") or 0
                tokens = Tokens.inclusive(usage["prompt_tokens"], usage["completion_tokens"], read, written)
                turn.used(model if self.cli == "openai" else None, tokens)
            elif parts:
                turn.used(None, Tokens())
        return self.finished(parts, "refusal" if refused else reason)
