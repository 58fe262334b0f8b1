"""The page and the other views, on Postgres."""

import re

import pytest

from support.project import eventually
from support.viewing import Site, ask, chain

pytestmark = pytest.mark.xdist_group("cluster")


def test_the_page_follows_answers_and_reruns_a_run_on_a_worker(cluster):
    cluster.workers("one")
    say = {"id": "say", "command": 'echo "made on $HOST" | tee -a "$OUT/log"'}
    run, site = cluster.start(cluster.steps(*chain(say, ask()))), Site(cluster)
    eventually(lambda: "Ship it?" in site.fetch()[1])
    assert "needs you" in cluster.flow("top").stdout
    page = site.fetch(f"runs/{run}", step="say")[1]
    assert "made on one" in page
    ticket = re.search(r'name="ticket" value="(\w+)"', page)[1]
    assert site.fetch(f"runs/{run}/answer", {"ticket": ticket, "choice": 0}) == (204, "")
    eventually(lambda: "Rerun from here" in (page := site.fetch(f"runs/{run}")[1]) and "2 of 2 steps" in page)
    assert "made on one" in cluster.flow("export", run, "--html").stdout
    assert site.fetch(f"runs/{run}/resume", {"from": "say"}) == (204, "")
    cluster.until(run, "needs_help")
    assert cluster.out() == ["made on one"] * 2
    assert site.fetch(f"runs/{run}/stop", {}) == (204, "")
    assert "stopped" in site.fetch()[1]
