"""`flow graph`, and the layout behind it."""

import re
from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from sluiceway.views.graph import Graph, Node, mermaid
from sluiceway.views.layout import HEIGHT, lay_out
from sluiceway.views.markup import svg
from sluiceway.views.wording import one_line
from support.project import eventually
from support.viewing import MARKUP, chain

MACHINE = """
    flow: {name: loop}
    look: {start: true, run: 'true', transitions: [{go: mend}]}
    mend:
      run: echo fine
      transitions: [{verification: {type: output_contains, value: broken}, go: gone}, {wait: 1h, go: rest}]
    rest: {run: 'true', transitions: [{go: look}]}
    gone: {end: true}
"""
TASKS = """
    from sluiceway import Flow, task

    print("loading")

    @task
    def fetch():
        open("ran", "w").close()

    @task(depends_on=[fetch])
    def store(fetch): ...

    Flow(store).run()
"""
CODE = """
    import asyncio
    from sluiceway import flow

    @flow
    async def fan(f):
        await f.run("true", name="first")
        await asyncio.gather(f.run("true", name="left"), f.run("true", name="right"))
        await f.run("true", name="last")
"""


def drawn(project, subject):
    found = project.json("graph", subject)
    return {it["id"]: it["status"] for it in found["nodes"]}, {(it["from"], it["to"]) for it in found["edges"]}


def test_a_step_file_and_its_run(project):
    flow = project.steps(*chain(*({"id": id, "command": "false" if id == "b" else "true"} for id in "abc")))
    assert project.flow("graph", flow).stdout.splitlines() == [
        "flowchart LR", '  n0("a<br>shell")', '  n1("b<br>shell")', '  n2("c<br>shell")', "  n0 --> n1", "  n1 --> n2",
    ]  # fmt: skip
    project.flow("run", flow, code=1)
    assert re.findall(r":::(\w+)", project.flow("graph", 1).stdout) == ["good", "bad", "quiet"]
    picture = ElementTree.fromstring(project.flow("graph", 1, "--format", "svg").stdout)
    assert [group.get("class") for group in picture.findall("{*}g")] == ["node good", "node bad", "node quiet"]
    assert "no run 2" in project.flow("graph", 2, code=2).stderr


def test_a_label_is_no_mermaid_statement():
    assert "direction TB" not in mermaid(Graph("", {"the direction TB takes": Node("task")}, []))


def test_a_task_graph_is_drawn_without_running_a_task(project):
    assert drawn(project, project.write("tasks.py", TASKS)) == ({"fetch": None, "store": None}, {("fetch", "store")})
    assert not (project.dir / "ran").exists()


def test_a_state_machines_run_is_drawn_on_its_states(project):
    project.flow("start", project.write("loop.yaml", MACHINE))
    eventually(lambda: project.json("list")["runs"][0]["phase"] == "waiting")
    found = drawn(project, 1)
    assert found[0] == {"look": "succeeded", "mend": "succeeded", "rest": "waiting", "gone": "pending"}
    assert found[1] == {("look", "mend"), ("mend", "gone"), ("mend", "rest"), ("rest", "look")}


def test_a_code_flow_is_drawn_once_it_has_run(project):
    assert "flow graph ID" in project.flow("graph", project.write("fan.py", CODE), code=2).stderr
    project.flow("run", "fan.py")
    assert drawn(project, 1)[1] == {("first", "left"), ("first", "right"), ("left", "last"), ("right", "last")}


def test_a_tangle_loses_its_longest_edges_and_says_so():
    names = list(map(str, range(100)))
    graph = Graph("", dict.fromkeys(names, Node("task")), [(a, b, "") for a, b in combinations(names, 2)])
    layout = lay_out(graph)
    assert [box.x for box in layout.nodes.values()] == sorted({box.x for box in layout.nodes.values()})
    assert len(layout.paths) + layout.left_out == len(graph.edges)
    assert f"the longest {layout.left_out:,} edges" in svg(graph)


TEXT = st.text(max_size=20) | st.sampled_from([MARKUP, '"] --> x["', "%%{init: {}}%%", "`a`", "end", "\x1b[2J\ufffe"])


@st.composite
def graphs(draw):
    names = draw(st.lists(TEXT, max_size=9, unique=True))
    edge = st.tuples(st.sampled_from(names), st.sampled_from(names), st.just("") | TEXT) if names else st.nothing()
    return Graph(draw(TEXT), dict.fromkeys(names, Node("shell")), draw(st.lists(edge, max_size=14 * bool(names))))


@given(graphs())
def test_any_graph_is_laid_out_whole_with_nothing_covered(graph):
    layout = lay_out(graph)
    boxes = [*layout.nodes.values(), *layout.labels]
    for box in boxes:
        assert 0 <= box.x < box.x + box.width <= layout.width
        assert HEIGHT / 2 <= box.y <= layout.height - HEIGHT / 2
    for a, b in combinations(boxes, 2):
        assert abs(a.y - b.y) >= HEIGHT or a.x + a.width <= b.x or b.x + b.width <= a.x

    def at(point):
        x, y = point
        return next(name for name, it in layout.nodes.items() if x in (it.x, it.x + it.width) and abs(y - it.y) < 20)

    joined = [(at(path[0]), at(path[-1])) for path in layout.paths + layout.returns]
    assert sorted(joined) == sorted(edge[:2] for edge in set(graph.edges))


@given(graphs())
def test_names_and_labels_stay_text(graph):
    tags = {element.tag.partition("}")[2] for element in ElementTree.fromstring(svg(graph)).iter()}
    assert tags <= {"svg", "marker", "path", "rect", "g", "title", "text"}

    text = r'((?:[^"<>%`&#\x00-\x1f]|#\d+;)*)'
    lines = mermaid(graph).split("\n")[1:]
    for name, line in zip(graph.nodes, lines, strict=False):
        label = re.fullmatch(rf'  n\d+\("{text}<br>shell"\)', line)[1]
        assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == one_line(name, 80)
    assert all(re.fullmatch(rf'  n\d+ -->(\|"{text}"\|)? n\d+', line) for line in lines[len(graph.nodes) :])
