"""From a ticket to a reviewed commit: flow run ticket.py --ticket "Dates before 1970 crash the export" """

from dataclasses import dataclass

from sluiceway import flow, gates


@dataclass
class Plan:
    title: str
    steps: list[str]


@dataclass
class Review:
    problems: list[str]


@flow(cli="claude", budget="$5/run")
async def ticket(f, ticket: str, check: str = "pytest -q", rounds: int = 2):
    """Plan, make and review the change that a ticket asks for, and commit it once a person approves.

    Args:
        ticket: What is wrong or wanted.
        check: The command that proves the change.
        rounds: How often the reviewer may send the change back.
    """
    if await f.run("git status --porcelain", name="clean"):
        f.done("declined", "The working tree has changes of yours, which would end up in the commit.")

    files = await f.run("git ls-files | head -500", name="files")
    plan = await f.llm(
        f"Plan the work for this ticket.\n\n{ticket}\n\nThe files are:\n{files}", output=Plan, name="plan"
    )

    task = f"Resolve this ticket, with a test. Do not commit.\n\n{ticket}\n\nThe plan:\n{bullets(plan.steps)}"
    for _ in range(rounds + 1):
        edit = await f.agent("edit", task=task, max_iterations=3).gate(gates.command(check))
        review = await f.agent(
            "review",
            task=f"Review the uncommitted changes, new files included. List only real problems.\n\n{ticket}",
            output=Review,
            mode="read-only",
        )
        if not review.output.problems:
            break
        task = f"The uncommitted changes are for this ticket:\n{ticket}\n\nFix:\n{bullets(review.output.problems)}"
    else:
        f.done("step_failed", f"The reviewer still objects:\n{bullets(review.output.problems)}")

    changed = await f.run("git status --short", name="changed")
    reply = await f.human(f"Commit “{plan.title}”?\n{edit.summary}\n{changed}", name="approve", details=True)
    if not reply:
        f.done("declined", reply.note)

    message = f"{plan.title}\n\n{ticket}\n\nApproved-by: {reply.by}\n"
    await f.run("git add -A && git commit -q -F -", stdin=message, name="commit", once=True)
    return (await f.run("git rev-parse --short HEAD", name="head")).strip()


def bullets(lines):
    return "\n".join(f"- {line}" for line in lines)
