"""Notes that a flow leaves for its later runs. They belong to the flow's file and name."""

from sluiceway.kernel.digest import digest
from sluiceway.kernel.values import Json
from sluiceway.steps.services.call import Call
from sluiceway.steps.services.verbs import Learn, Recall, Why
from sluiceway.store.memory import Notes


def perform(call: Call) -> Json:
    site, args = call.site, call.args
    file = site.path.name if site.store.shared else str(site.path.resolve())  # A worker unpacks each run elsewhere.
    notes = Notes(site.store.db, digest("notes", file, site.flow))
    if isinstance(args, Recall):
        return notes.search(args.query, args.limit, agent=args.agent)
    if isinstance(args, Why):
        return notes.search(args.task, args.limit, detail=False)
    assert isinstance(args, Learn)
    mask = call.attempt.run.mask
    question, chosen, reasoning, *others = map(mask, (args.question, args.chosen, args.reasoning, *args.alternatives))
    note = {"question": question, "chosen": chosen, "reasoning": reasoning, "alternatives": others}
    notes.add(call.key, f"{question}\n{chosen}", "\n".join((reasoning, *others)), note, agent=args.agent)
    return note


def find(call: Call, since: float) -> Json:
    """A note is added once for its key, so adding it again finds it."""
    return perform(call)
