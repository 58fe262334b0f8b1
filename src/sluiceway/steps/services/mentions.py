"""Keeps an `@name` in text for GitHub from notifying anyone. GitHub has no escape, so a zero-width space goes in."""

import os
import re

lazy from markdown_it import MarkdownIt

_GAP = "\u200b"
_AT = r"(?:@|&#0*64;|&#x0*40;|&commat;)"
_MENTION = re.compile(rf"(?<![a-z0-9]){_AT}(?=[\w&])", re.IGNORECASE | re.ASCII)
_MENTION_OR_URL = re.compile(
    rf"(?<![^\s(<])https?://[a-z0-9.-]+\.[a-z]+/[\w./@%=?#+-]*|({_MENTION.pattern})", _MENTION.flags
)
_QUIETED = re.compile(rf"({_AT}){_GAP}", re.IGNORECASE)


def quiet_title(text: str) -> str:
    """A title can end up in a commit message, where mentions count even between backticks."""
    return _MENTION.sub(rf"\g<0>{_GAP}", text)


def quiet(markdown: str) -> str:
    """Code and URLs mention nobody, and people copy them, so they stay as they are."""
    if not _MENTION.search(markdown):
        return markdown

    # The parser gives no positions within a line, so each mention gets a tag to be known by.
    tag = f"x{os.urandom(4).hex()}"
    tagged = _MENTION_OR_URL.sub(lambda it: f"{it[0]}{tag}{it.start()}x" if it[1] else it[0], markdown)
    blocks = MarkdownIt("commonmark").enable("table").parse(tagged)
    tokens = (token for block in blocks for token in block.children or [block])
    code = " ".join(token.content for token in tokens if token.type in ("code_inline", "code_block", "fence"))
    spared = set(re.findall(rf"{tag}\d+x", code))
    return re.sub(rf"{tag}\d+x", lambda it: "" if it[0] in spared else _GAP, tagged)


def restore(text: str) -> str:
    return _QUIETED.sub(r"\1", text)
