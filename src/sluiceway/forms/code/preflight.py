"""What can be told of a code flow's needs from its text: the models and services that its body plainly calls."""

import ast
from collections.abc import Iterator
from typing import Any

from sluiceway.forms.code.definition import Definition
from sluiceway.kernel.errors import Diagnostic, Refusal
from sluiceway.steps.site import Site
lazy from sluiceway.forms.code.services import providers_used
lazy from sluiceway.steps.agents.spec import Agent, Choice, Llm, resolve
lazy from sluiceway.steps.agents.steps import check as check_models
lazy from sluiceway.steps.services.step import check as check_services

_SERVICES = ("slack", "github", "mcp")


def obstacles(site: Site, flow: Definition) -> list[Diagnostic]:
    if not any(word in flow.text for word in (".llm", ".agent", *_SERVICES)):
        return []
    named = (node for node in ast.walk(ast.parse(flow.text)) if getattr(node, "name", "") == flow.entry)
    found = next((node for node in named if isinstance(node, ast.AsyncFunctionDef) and node.args.args), None)
    return [*_models(site, flow, found), *_services(site, found)] if found else []


def _models(site: Site, flow: Definition, body: ast.AsyncFunctionDef) -> Iterator[Diagnostic]:
    steps: dict[str, Llm | Agent] = {}
    for call in ast.walk(body):
        match call:
            case ast.Call(ast.Attribute(ast.Name(f), "llm" | "agent" as kind)) if f == body.args.args[0].arg:
                words = {word.arg: word.value for word in call.keywords if word.arg in ("cli", "model", "mode", None)}
                said: dict[Any, Any] = {
                    key: value.value for key, value in words.items() if isinstance(value, ast.Constant)
                }
                if len(said) < len(words):
                    continue
                try:
                    model = resolve(site, Choice(said.get("cli"), said.get("model")), flow=Choice(flow.cli, flow.model))
                except Refusal as refusal:
                    yield refusal.diagnostics[0]._replace(file=str(flow.path), line=call.lineno)
                    continue
                agent = Agent(model, "", mode=said.get("mode") or "workspace-write")
                steps[str(call.lineno)] = Llm(model, "") if kind == "llm" else agent
    if steps:
        for found in check_models(site, steps, flow.budget):
            yield found._replace(step=None, file=str(flow.path), line=int(found.step or 0))


def _services(site: Site, body: ast.AsyncFunctionDef) -> list[Diagnostic]:
    if not any(word in (text := ast.unparse(body)) for word in _SERVICES):
        return []

    return check_services(site, providers_used(text))
