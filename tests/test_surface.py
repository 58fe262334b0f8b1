"""The names that users' programs import."""

import sys

import flowing
import sluiceway

GRAPH = {"STEP_KEY_VERSION", "Flow", "StepResult", "StepState", "TaskDef", "clear_registry", "compute_step_key", "task"}
CODE = {"AgentResult", "CodeFlow", "CommandResult", "Context", "Reply", "RunResult", "StepFailed", "flow", "gates"}
SHARED = {"Refusal", "SluicewayError", "StepError", "register_codec"}


def test_the_public_names_are_these_and_all_import():
    assert {name for name in sluiceway.__all__ if getattr(sluiceway, name)} == GRAPH | CODE | SHARED


def test_flowing_gives_the_same_objects():
    assert {name for name in flowing.__all__ if getattr(flowing, name) is getattr(sluiceway, name)} == GRAPH


def test_a_task_graph_loads_only_the_standard_library(project):
    script = (
        "import sys; before = set(sys.modules); from sluiceway import Flow, task; print(*set(sys.modules) - before)"
    )
    loaded = {name.partition(".")[0] for name in project.run(sys.executable, "-c", script).stdout.split()}
    assert loaded - sys.stdlib_module_names == {"sluiceway"}
