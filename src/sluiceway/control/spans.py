"""OpenTelemetry: a span for each run, step and attempt, when the standard variables ask for them.

A run outlives its processes, so no span is held open. Each is sent whole when its end is recorded, under an id that is
worked out from the journal, and a run with all of its resumes and children makes one trace. No span holds a prompt, an
argument or any output.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

lazy from opentelemetry import propagate, trace
lazy from opentelemetry.context import Context
lazy from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
lazy from opentelemetry.sdk.resources import OTELResourceDetector, Resource
lazy from opentelemetry.sdk.trace import TracerProvider
lazy from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
lazy from opentelemetry.sdk.trace.id_generator import IdGenerator
lazy from opentelemetry.sdk.trace.sampling import Decision
lazy from opentelemetry.trace import StatusCode

from sluiceway.kernel.digest import digest
from sluiceway.kernel.history import AttemptLog, History, StepLog
from sluiceway.kernel.records import Ended, Finished, Output, Record, Spent
from sluiceway.steps.extras import how_to_install
from sluiceway.store.runs import Store, Summary

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_QUEUE = 2**16  # Steps can end faster than a collector takes them.
_next = threading.local()
"""The ids of the span that this thread is about to make."""


def traced(
    store: Store, summary: Summary, history: History, observer: Callable[[Record | Output], None] | None
) -> Callable[[Record | Output], None] | None:
    """The observer, made to send the run's spans too if they are wanted."""
    if (provider := _provider()) is None:
        return observer
    spans = _Spans(provider, store, summary, history)

    def observe(record: Record | Output) -> None:
        if observer:
            observer(record)
        spans.observe(record)

    return observe


@cache
def _provider() -> TracerProvider | None:
    env = os.environ
    exporter = env.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp" * any(map(env.get, _ENDPOINTS))
    if exporter in ("", "none") or env.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    if problem := _obstacle(exporter):
        print(f"WARNING [no_spans] {problem}", file=sys.stderr)
        return None

    class Chosen(IdGenerator):
        def generate_span_id(self) -> int:
            return int(_next.span)

        def generate_trace_id(self) -> int:
            return int(_next.trace)

    resource = Resource.create({"service.name": "sluiceway"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, id_generator=Chosen())
    sender = ConsoleSpanExporter(out=sys.stderr) if exporter == "console" else OTLPSpanExporter()
    provider.add_span_processor(BatchSpanProcessor(sender, None if "OTEL_BSP_MAX_QUEUE_SIZE" in env else _QUEUE))
    return provider


def _obstacle(exporter: str) -> str | None:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if exporter not in ("otlp", "console"):
        return "OTEL_TRACES_EXPORTER must be otlp, console or none."
    if exporter == "otlp" and protocol == "grpc":
        return "spans are sent over HTTP only. Set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf, and that endpoint."
    try:
        found = find_spec("opentelemetry.exporter.otlp.proto.http")
    except ModuleNotFoundError:
        found = None
    return None if found else f"spans need an extra. {how_to_install('otel')}"


def _id(uid: str, *parts: Any, bits: int = 64) -> int:
    return int(digest("span", uid, *parts)[: bits // 4], 16)


def _attempt_id(uid: str, attempt: AttemptLog) -> int:
    return _id(uid, attempt.start.step, attempt.start.attempt, attempt.start.at)


class _Spans:
    def __init__(self, provider: TracerProvider, store: Store, summary: Summary, history: History) -> None:
        self._tracer, self._summary, self._history = provider.get_tracer("sluiceway"), summary, history
        family = [summary, *store.ancestors(summary)]
        self._outer = propagate.extract({"traceparent": os.environ.get("TRACEPARENT", "")})
        caller = trace.get_current_span(self._outer).get_span_context()
        self._trace = caller.trace_id or _id(family[-1].uid, bits=128)
        decision = provider.sampler.should_sample(self._outer, self._trace, summary.flow).decision
        self._flags = trace.TraceFlags(int(decision is Decision.RECORD_AND_SAMPLE))
        for parent in family[1:2]:
            for log in store.recent(parent.id).steps.values():
                if log.attempts and log.attempts[-1].notes.get("child") == summary.id:
                    self._outer = self._under(_attempt_id(parent.uid, log.attempts[-1]))

    def observe(self, record: Record | Output) -> None:
        if type(record) is Finished:
            self._step(self._history.steps[record.step], record.at, record.status, record.reason)
        elif type(record) is Ended:
            for log in list(self._history.steps.values()) if record.phase == "stopped" else ():
                if log.attempts and type(log.attempts[-1].end) is not Finished:
                    self._step(log, record.at, "interrupted", "canceled")
            began, failed = self._began, record.verdict in ("step_failed", "budget_exceeded")
            facts = {"sluiceway.phase": record.phase, "sluiceway.verdict": record.verdict}
            name, error = f"run {self._summary.flow}", (record.kind or "step_failed") * failed
            self._send(name, _id(self._summary.uid, began), self._outer, began, record.at, error, facts)

    @property
    def _began(self) -> float:
        assert self._history.began
        return self._history.began.at

    def _step(self, log: StepLog, end: float, status: str, reason: str) -> None:
        """Send a step, with the attempts that it has made since it last had a result."""
        uid, attempts = self._summary.uid, list[AttemptLog]()
        for attempt in reversed(log.attempts):
            if type(attempt.end) is Finished and attempt.end is not log.result:
                break
            attempts.insert(0, attempt)
        span, begin = _id(uid, log.id, end), attempts[0].start.at if attempts else end
        about = {"sluiceway.step.id": log.id, "sluiceway.step.kind": log.kind}
        facts = about | {"sluiceway.step.status": status}
        self._send(f"step {log.id}", span, self._under(_id(uid, self._began)), begin, end, reason, facts)
        for number, attempt in enumerate(attempts, 1):
            start, ended = attempt.start, attempt.end
            until = ended.at if ended else attempts[number].start.at if number < len(attempts) else end
            calls = [it for it in self._history.spent if it.step == log.id and start.at <= it.at <= until]
            more = about | _usage(calls) | {"sluiceway.attempt": start.attempt}
            more |= {f"sluiceway.gate.{kind}": passed for kind, passed, _ in (ended.verdicts if ended else ())}
            name, error = f"attempt {start.attempt}", ended.reason if ended else "interrupted"
            self._send(name, _attempt_id(uid, attempt), self._under(span), start.at, until, error, more)

    def _under(self, span: int) -> Context:
        return trace.set_span_in_context(
            trace.NonRecordingSpan(trace.SpanContext(self._trace, span, False, self._flags))
        )

    def _send(
        self, name: str, span: int, parent: Context, begin: float, end: float, error: str, facts: Mapping[str, Any]
    ) -> None:
        _next.span, _next.trace = span, self._trace
        run = self._summary
        known = {"sluiceway.run.id": run.id, "sluiceway.flow": run.flow, "error.type": error or None, **facts}
        attributes = {key: value for key, value in known.items() if value is not None}
        sent = self._tracer.start_span(name, parent, attributes=attributes, start_time=int(begin * 1e9))
        if error:
            sent.set_status(StatusCode.ERROR, error)
        sent.end(int(end * 1e9))


def _usage(calls: list[Spent]) -> dict[str, Any]:
    if not calls:
        return {}
    prices = [call.dollars for call in calls if call.dollars is not None]
    return {
        "gen_ai.request.model": calls[-1].model,
        "gen_ai.usage.input_tokens": sum(call.tokens_in for call in calls),
        "gen_ai.usage.output_tokens": sum(call.tokens_out for call in calls),
        "sluiceway.dollars": sum(prices) if len(prices) == len(calls) else None,
    }
