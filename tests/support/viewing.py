"""Steps and text that the tests of the views share."""

MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>[bold]&amp;"


def held(name, before=""):
    """A command that goes on once there is a file of this name."""
    return f"{before}\nuntil [ -e {name} ]; do sleep 0.05; done"


def chain(*steps):
    return [step | ({"dependsOn": [steps[at - 1]["id"]]} if at else {}) for at, step in enumerate(steps)]


def ask(question="Ship it?", **more):
    return {"id": "ask", "type": "human", "question": question, **more}
