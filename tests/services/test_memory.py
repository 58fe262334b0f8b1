import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.store.memory import Notes

ADVISE = """
from sluiceway import flow

@flow
async def advise(f, chosen: str, ask: bool = False):
    known = await f.memory.recall("databases")
    if ask:
        await f.human("Go on?")
    await f.memory.learn("Which database?", chosen, "It is there already")
    return [[note["chosen"] for note in notes] for notes in (known, await f.memory.why("database"))]
"""


def learn(caller, question, chosen="", reasoning="", **more):
    caller.value("memory", "learn", question=question, chosen=chosen or "yes", reasoning=reasoning, **more)


def questions(caller, verb, **args):
    return [note["question"] for note in caller.value("memory", verb, **args)]


def test_notes_reach_later_runs_of_the_same_flow_and_a_resume_sees_what_it_saw(project):
    project.write("advise.py", ADVISE)
    project.write("other.py", ADVISE)
    project.flow("run", "advise.py", "--chosen", "sqlite")
    project.flow("run", "advise.py", "--chosen", "duckdb", "--ask", code=3)
    project.flow("run", "advise.py", "--chosen", "postgres")
    project.flow("answer", 2, "yes")
    project.flow("resume", 2)
    assert project.show(2)["value"] == [["sqlite"], ["duckdb", "postgres", "sqlite"]]
    project.flow("run", "other.py", "--chosen", "redis")
    assert project.show(4)["value"] == [[], ["redis"]]


def test_a_step_is_shown_the_notes_that_fit_its_scope_and_budget(project):
    def note(name, reasoning, **more):
        return {"id": name, "memory": {"learn": {"question": "Tests?", "chosen": name, "reasoning": reasoning, **more}}}

    def shown(name, scope, **budget):
        memory = {"scope": scope, "query": "testing", "budget": budget}
        command = f'printf %s "$RELAYFLOW_MEMORY" > {name}'
        return {"id": name, "command": command, "memory": memory, "dependsOn": ["long", "short"]}

    notes = note("long", "words " * 200), note("short", "$DEPLOY_KEY is hunter22", agent="own")
    steps = shown("all", "script"), shown("few", "script", maxTokensIn=60), shown("none", "script", maxTokensIn=7)
    own = shown("own", "agent") | {"secrets": ["DEPLOY_KEY"]}
    project.flow("run", project.steps(*notes, *steps, own), env={"DEPLOY_KEY": "hunter22"})
    seen = {name: {it["chosen"] for it in json.loads(project.read(name))} for name in ("all", "few", "none", "own")}
    assert seen == {"all": {"long", "short"}, "few": {"short"}, "none": set(), "own": {"short"}}
    assert "hunter22" not in project.read("all")


def test_the_best_match_comes_first_and_why_looks_at_decisions_only(caller):
    learn(caller, "How do we cache builds?", "ccache")
    learn(caller, "Which CI?", "Buildkite", "It has a cache", alternatives=["Jenkins"])
    learn(caller, "What is the logo?")
    assert questions(caller, "recall", query="the build caching") == ["How do we cache builds?", "Which CI?"]
    assert questions(caller, "recall", query="the build caching", limit=1) == ["How do we cache builds?"]
    assert questions(caller, "recall", query="jenkins") == ["Which CI?"]
    assert questions(caller, "why", task="cache") == ["How do we cache builds?"]


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Café menu", "CAFE"),
        ("Cafe\u0301s", "cafés"),
        ("max_retries", "retry"),
        ("使用数据库", "数据"),
        ("Выбор базы", "выбор"),
        ("हिन्दी भाषा", "हिन्दी"),
        ("İstanbul", "İstanbul"),
    ],
)
def test_words_match_however_they_are_typed(caller, text, query):
    learn(caller, text)
    learn(caller, "Something else")
    assert questions(caller, "recall", query=query) == [text]


def test_a_note_learned_again_is_recalled_once(caller):
    for _ in range(3):
        learn(caller, "Tabs?")
    assert questions(caller, "recall", query="tabs") == ["Tabs?"]


def test_a_note_is_added_once_for_its_origin(caller):
    notes = Notes(caller.site.store.db, "scope")
    for note in ("first", "second"):
        notes.add("origin", "topic", "", note)
    assert notes.search("topic", 10) == ["first"]


@given(st.text() | st.lists(st.sampled_from([*"\"'*^:(){}-+\0", "NOT", "OR", "NEAR", "topic:"])).map(" ".join))
def test_a_query_is_only_words(caller, noise):
    notes = Notes(caller.site.store.db, "scope")
    notes.add("origin", "needle", "", "found")
    assert notes.search(f"{noise} needle {noise}", 10) == ["found"]


def test_a_step_runs_again_for_another_query_but_not_for_another_note(project):
    def write(query):
        note = {"question": "Tabs?", "chosen": "no", "reasoning": ""}
        return project.steps(
            {"id": "use", "command": "echo ran >> log", "memory": {"scope": "script", "query": query, "budget": {}}},
            {"id": "note", "dependsOn": ["use"], "memory": {"learn": note}},
            {"id": "stop", "dependsOn": ["note"], "command": "false"},
        )

    project.flow("run", write("tabs"), code=1)
    project.flow("resume", 1, code=1)
    assert project.read("log") == "ran\n"
    write("spaces")
    project.flow("resume", 1, code=1)
    assert project.read("log") == "ran\nran\n"
