import pytest
from hypothesis import given
from hypothesis import strategies as st

from sluiceway.steps.services.mentions import quiet, restore

APP = {"owner": "acme", "repo": "app"}


@pytest.mark.parametrize(
    "expected",
    [
        "@^octo, cc (@^acme/everyone) _@^octo_ \\@^octo &#64;^octo é@^octo",
        "me@example.com, 1 @ 2, `@kept` and ``a ` @kept``",
        "```python\n@kept\n```\n@^octo\n\n    @kept\n",
        "an odd ` @^octo\n\nand another `, and \\`@^octo`",
        "> ```\n> @kept\n\n@^octo",
        "a | b\n-|-\n`x | @^octo`",
        "<div>\n`@^octo`\n</div>",
        "https://example.com/package/@kept/x [@^octo](https://example.com/@kept) see/@^octo",
    ],
)
def test_only_what_would_notify_is_changed(expected):
    assert quiet(expected.replace("^", "")) == expected.replace("^", "\u200b")


@given(st.lists(st.sampled_from(["@", "a", "`", "```", "\n", " ", "|", "<b>", "&#64;", "https://a.bc/"])).map("".join))
def test_nothing_else_changes(text):
    assert restore(quiet(text)) == text


def test_github_gets_no_mention_unless_the_text_is_raw(project, github):
    project.write(
        "file.py",
        """
        from sluiceway import flow

        @flow
        async def file(f):
            issue = await f.github.create_issue("acme/app", "Ask @octo", "cc @acme/all")
            await f.github.comment("acme/app", 1, "@octo", raw=True)
            return [issue["title"], issue["body"]]
        """,
    )
    assert project.json("run", "file.py")["value"] == ["Ask @octo", "cc @acme/all"]
    comment = {"comment": {"target": APP | {"number": 1}, "body": "@octo"}}
    pull = {"createPullRequest": APP | {"title": "@a", "body": "@b", "head": "fix", "base": "main", "raw": True}}
    project.flow("run", project.steps({"id": "a", "github": comment}, {"id": "b", "github": pull}))
    sent = [(item.get("title"), item["body"].partition("\n")[0]) for item in github.issues + github.comments]
    assert sent == [("Ask @\u200bocto", "cc @\u200bacme/all"), ("@a", "@b"), (None, "@octo"), (None, "@\u200bocto")]
