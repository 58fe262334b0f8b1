"""What the tests of the views share."""

import urllib.error
import urllib.request
from urllib.parse import urlencode

MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>[bold]&amp;"


class Site:
    """A project's `flow ui`."""

    def __init__(self, project):
        self.process = project.spawn("ui")
        self.origin, _, self.token = self.process.stdout.readline().strip().partition("/?token=")

    def address(self, path="", **query):
        return f"{self.origin}/{path}?{urlencode({'token': self.token, **query})}"

    def fetch(self, path="", form=None, headers=None, **query):
        """The status and the text. With a `form` it is a POST."""
        data = None if form is None else urlencode(form).encode()
        request = urllib.request.Request(self.address(path, **query), data, headers or {})
        try:
            response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()


def held(name, before=""):
    """A command that goes on once there is a file of this name."""
    return f"{before}\nuntil [ -e {name} ]; do sleep 0.05; done"


def chain(*steps):
    return [step | ({"dependsOn": [steps[at - 1]["id"]]} if at else {}) for at, step in enumerate(steps)]


def ask(question="Ship it?", **more):
    return {"id": "ask", "type": "human", "question": question, **more}
