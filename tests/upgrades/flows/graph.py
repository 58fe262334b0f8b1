import os
from datetime import date

from sluiceway import Flow, task


@task
def fetch():
    with open(os.environ["RAN"], "a") as ran:
        ran.write("graph\n")
    return date(2027, 1, 4), b"\xff"


@task(depends_on=[fetch])
def report(fetch):
    return f"{os.environ['READY']} {fetch}"


flow = Flow(report, journal_path=os.environ.get("JOURNAL"))

if __name__ == "__main__":
    print(flow.run()["report"].value)
