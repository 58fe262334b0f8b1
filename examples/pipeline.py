"""Reports the commonest words in the Markdown files of the current folder.

Run it with `python pipeline.py` or `flow run pipeline.py`, and then again: nothing is redone. Change TOP and only
`rank` and what follows it runs. Change a Markdown file and everything does.
"""

import re
import sys
from collections import Counter
from pathlib import Path

from sluiceway import Flow, task

TOP = 5
REPORT = Path("words.txt")


@task(inputs="*.md")
def read():
    return [path.read_text(encoding="utf-8") for path in sorted(Path().glob("*.md"))]


@task(depends_on=[read], when=lambda read: read)
def count(read):
    return Counter(word for text in read for word in re.findall(r"\w{4,}", text.lower()))


@task(depends_on=[count], validate=lambda count: count.total() > 0)
def rank(count):
    return "".join(f"{times:6} {word}\n" for word, times in count.most_common(TOP))


@task(depends_on=[read], when=lambda read: not read)
def apologise(read):
    return "There are no Markdown files here.\n"


@task(depends_on=[rank, apologise], allow_skipped=True, outputs=REPORT)
def write(rank, apologise):
    return REPORT.write_text(rank or apologise, encoding="utf-8")


@task(depends_on=[write], detached=True, retry=2)
def announce(write):
    print(f"Wrote {write} characters to {REPORT}")


flow = Flow(write, journal_path=".cache/words.jsonl")

if __name__ == "__main__":
    flow.run()
    print(flow.summary())
    sys.exit(0 if flow.ok else 1)
