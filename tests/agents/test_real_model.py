"""An `llm` step against a real small model. It needs `llama-server`, and a model in FLOW_TEST_GGUF."""

import os
import shutil
import socket
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from support.project import eventually

GGUF = os.environ.get("FLOW_TEST_GGUF")
MOOD = {
    "type": "object",
    "properties": {"mood": {"enum": ["happy", "sad"]}},
    "required": ["mood"],
    "additionalProperties": False,
}


@pytest.fixture
def server():
    if not GGUF or not shutil.which("llama-server"):
        pytest.skip("set FLOW_TEST_GGUF to a chat model's file, and put llama.cpp's llama-server on PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"http://127.0.0.1:{port}"

    def ready():
        assert process.poll() is None, "llama-server ended"
        with suppress(OSError), urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/health"):
            return True

    argv = ["llama-server", "-m", GGUF, "--host", "127.0.0.1", "--port", str(port), "-c", "2048", "-n", "64", "-t", "1"]
    with subprocess.Popen(argv) as process:
        try:
            eventually(ready)
            yield f"{address}/v1"
        finally:
            process.kill()


@pytest.mark.opt_in
def test_a_real_models_answer_passes_a_schema_gate_and_reaches_the_next_step(project, server):
    prompt = "Is this writer happy or sad? 'What a wonderful day, I love it!'"
    ask = {"id": "ask", "type": "llm", "cli": server, "model": "small", "prompt": prompt, "output": MOOD}
    use = {"id": "use", "command": 'printf %s "$FLOWS_INPUT"', "input": {"mood": {"step": "ask", "path": ["mood"]}}}

    project.flow("run", project.steps(ask | {"maxIterations": 2}, use))

    shown = project.show()
    print(shown["steps"], shown["spent"])
    assert [(gate["type"], gate["passed"]) for gate in shown["step"]["ask"]["gates"]] == [("json_schema", True)]
    assert shown["step"]["ask"]["output"]["mood"] in project.flow("logs", 1, "use").stdout
    assert shown["spent"]["tokens"] > 20 and shown["spent"]["unmetered"]
