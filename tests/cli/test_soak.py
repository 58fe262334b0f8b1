"""Many runs of every form share one store, and some are killed."""

import random
from collections import Counter

STEPS = 6
FLOWS = {
    "steps.yaml": "version: 0.1.0\nsteps:\n"
    + "".join(
        f"  - {{id: s{n}, type: deterministic, command: sh work {n}, dependsOn: [{f's{n - 1}' * bool(n)}]}}\n"
        for n in range(STEPS)
    ),
    "machine.yaml": f"flow: {{name: machine}}\ns{STEPS}: {{end: true}}\n"
    + "".join(f"s{n}: {{start: {not n}, run: sh work {n}, transitions: [{{go: s{n + 1}}}]}}\n" for n in range(STEPS)),
    "flow.py": f"""
        from sluiceway import flow

        @flow
        async def chain(f):
            for n in range({STEPS}):
                await f.run(f"sh work {{n}}")
    """,
}
# With a file named for its run and step, a step kills its runner, once.
WORK = """
    echo $1 >> ran-$FLOW_RUN_ID
    if rm doom-$FLOW_RUN_ID-$1 2>/dev/null; then
        until [ -s runner-$FLOW_RUN_ID ]; do sleep 0.05; done
        kill -9 $(cat runner-$FLOW_RUN_ID); sleep 60
    fi
"""


def test_concurrent_runs_end_right_and_repeat_only_the_step_that_was_cut_short(project):
    chance, runs = random.Random(7), range(1, 25)
    doomed = {run: chance.randrange(STEPS) for run in chance.sample(runs, 12)}
    for name, text in {**FLOWS, "work": WORK, **{f"doom-{run}-{step}": "" for run, step in doomed.items()}}.items():
        project.write(name, text)

    runners = [project.spawn("run", chance.choice(list(FLOWS))) for _ in runs]
    for runner in runners:
        run = int(runner.stderr.readline().split()[1].rstrip(":"))
        project.write(f"runner-{run}", str(runner.pid))
    assert Counter(runner.wait() for runner in runners) == {0: 12, -9: 12}
    assert [runner.wait() for runner in [project.spawn("resume", run) for run in doomed]] == [0] * 12

    for run in runs:
        steps = sorted([*range(STEPS), *([doomed[run]] if run in doomed else [])])
        assert list(map(int, project.read(f"ran-{run}").split())) == steps
    assert [run["verdict"] for run in project.json("list")["runs"]] == ["success"] * len(runs)
    assert project.processes() == []
