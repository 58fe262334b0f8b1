"""Spans, as a collector on loopback receives them."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support.project import eventually
from support.viewing import ask, chain


class Collector(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}
        self.spans, self.received = [], b""

    def paths(self):
        """Each span, by the names from the root down to it."""
        by_id = {span.span_id: span for span in self.spans}

        def path(span):
            return f"{path(by_id[span.parent_span_id])} > {span.name}" if span.parent_span_id in by_id else span.name

        return {path(span): span for span in self.spans}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += (body := self.rfile.read(int(self.headers["Content-Length"])))
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def facts(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def test_runs_steps_attempts_and_children_make_one_trace(project, collector, agent):
    gate = {"type": "subprocess_gate", "command": 'echo private output; [ "$FLOW_ATTEMPT" = 2 ]'}
    edit = agent("edit", "", verification=gate, maxIterations=2, instruction="private prompt")
    child = project.steps({"id": "inner", "command": "true"}, name="child.json")
    project.flow(
        "run", project.steps(*chain(edit, {"id": "sub", "type": "dispatch", "flow": child})), env=collector.env
    )
    spans, sub = collector.paths(), "run flow > step sub > attempt 1"
    assert sorted(spans) == [
        "run flow", "run flow > step edit", "run flow > step edit > attempt 1", "run flow > step edit > attempt 2",
        "run flow > step sub", sub, f"{sub} > run child", f"{sub} > run child > step inner",
        f"{sub} > run child > step inner > attempt 1",
    ]  # fmt: skip
    assert len({span.trace_id for span in collector.spans}) == 1
    failed = facts(spans["run flow > step edit > attempt 1"])
    assert (failed["error.type"], failed["gen_ai.usage.input_tokens"]) == ("verification_failed", 900)
    assert facts(spans["run flow"])["sluiceway.verdict"] == "success"
    assert b"private" not in collector.received


def test_a_background_run_stays_in_its_callers_trace_across_a_question(project, collector):
    env = collector.env | {"TRACEPARENT": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    project.flow("start", project.steps(*chain({"id": "a", "command": "true"}, ask())), env=env)
    project.flow("wait", 1, code=3)
    project.flow("answer", 1, "yes")
    runs = eventually(lambda: (found := [it for it in collector.spans if it.name == "run flow"])[1:] and found)
    assert {"run flow > step a", "run flow > step ask > attempt 1"} <= set(collector.paths())
    assert {span.trace_id.hex() for span in collector.spans} == {"ab" * 16}
    assert {span.parent_span_id.hex() for span in runs} == {"cd" * 8}
    assert len({span.span_id for span in collector.spans}) == len(collector.spans)


@pytest.mark.parametrize(
    ("more", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, False),
        ({"OTEL_TRACES_EXPORTER": "none"}, False),
        ({"OTEL_TRACES_SAMPLER": "always_off"}, False),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, True),
    ],
)
def test_the_standard_variables_turn_spans_off(project, collector, more, warning):
    done = project.flow("run", project.steps({"id": "a", "command": "true"}), env=collector.env | more)
    assert (collector.spans, "no_spans" in done.stderr) == ([], warning)
