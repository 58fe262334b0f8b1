"""GitHub's REST API on loopback, for the repository acme/app. It is served under /api/v3, as Enterprise Server is."""

from datetime import UTC, datetime
from urllib.parse import urlencode

from support.service_server import Reply, Service

TOKEN = "ghp_madeUpForTests1111"

_NOT_FOUND = Reply({"message": "Not Found"}, 404)


class GitHubServer(Service):
    """`issues` holds pull requests too, as GitHub's does."""

    def __init__(self):
        super().__init__()
        self.env = {"GITHUB_API_URL": f"{self.url}/api/v3", "GITHUB_TOKEN": TOKEN}
        self.issues = []
        self.comments = []

    def add_issue(self, title, body=None, labels=(), **fields):
        number = len(self.issues) + 1
        labels = [{"name": label} for label in labels]
        issue = {"number": number, "title": title, "body": body, "labels": labels, "state": "open"}
        self.issues.append(_dated(number, issue | fields))
        return self.issues[-1]

    def add_comment(self, number, body):
        self.comments.append(_dated(len(self.comments) + 1, {"issue": number, "body": body}))
        return self.comments[-1]

    def answer(self, request):
        if request.token != TOKEN:
            return Reply({"message": "Bad credentials"}, 401)
        params, pulls = request.params, [issue for issue in self.issues if "pull_request" in issue]
        if len(params.get("body", "")) > 65536:
            return _invalid("Body is too long (maximum is 65536 characters)")
        kind, *rest = request.path.removeprefix("/api/v3/repos/acme/app/").split("/")
        items = {"issues": self.issues, "pulls": pulls}.get(kind)
        item = next((item for item in items or () if [str(item["number"])] == rest[:1]), None)
        if items is None or (rest and not item):
            return _NOT_FOUND
        match request.method, kind, rest[1:] if item else None:
            case "POST", "issues", None:
                return Reply(self.add_issue(**params), 201)
            case "POST", "pulls", None:
                if any(pull["head"]["ref"] == params["head"] and pull["state"] == "open" for pull in pulls):
                    return _invalid(f"A pull request already exists for acme:{params['head']}.")
                refs = {end: {"ref": params[end]} for end in ("head", "base")}
                return Reply(self.add_issue(**params | refs, pull_request={}), 201)
            case "GET", _, None:
                labels = [{"name": label} for label in params.get("labels", "").split(",") if label]
                items = [it for it in items[::-1] if params.get("state", "open") in ("all", it["state"])]
                return self._page(request, [it for it in items if all(label in it["labels"] for label in labels)])
            case "GET" | "PATCH", _, []:
                item.update(params)
                return Reply(item)
            case "POST", "issues", ["comments"]:
                return Reply(self.add_comment(item["number"], params["body"]), 201)
            case "GET", "issues", ["comments"]:
                comments = [it for it in self.comments if it["issue"] == item["number"]]
                return self._page(request, [it for it in comments if it["created_at"] >= params.get("since", "")])
        return _NOT_FOUND

    def _page(self, request, items):
        page, size = int(request.params.get("page", 1)), min(100, int(request.params.get("per_page", 30)))
        following = f'<{self.url}{request.path}?{urlencode(request.params | {"page": page + 1})}>; rel="next"'
        return Reply(items[(page - 1) * size :][:size], 200, {"Link": following} if page * size < len(items) else {})


def _dated(number, item):
    return {"id": number, "created_at": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), **item}


def _invalid(message):
    return Reply({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]}, 422)
