"""`flow ui`, in a real browser."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from support.project import eventually
from support.viewing import MARKUP, ask, chain, held

SHIP = {"id": "ship", "command": "echo shipped >> log"}


def status(page):
    return page.locator("#heading .pill")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def select(page, step):
    page.locator("a.step").filter(has=page.get_by_text(step, exact=True)).click()
    expect(page.locator("#step h3").first).to_have_text(step)


def test_watch_a_run_approve_its_diff_and_see_it_finish(project, site, page, agent):
    gate = {"type": "subprocess_gate", "command": "grep right app.py || { echo the answer is wrong; exit 1; }"}
    script = '[ "$FLOW_ATTEMPT" = 1 ] && echo wrong > app.py || echo right > app.py'
    build = {"id": "build", "command": held("../go", "echo compiling")}
    edit = agent("edit", script, verification=gate, maxIterations=2)
    flow = project.steps(*chain(build, edit, ask(), SHIP), name="fix.json", budget={"tokens": 5000})
    page.goto(site.address())
    expect(page.get_by_text("No runs yet")).to_be_visible()
    project.flow("start", flow)
    page.locator("#going .run", has_text="compiling").click()
    expect(page.locator(".node.busy .name")).to_have_text("build")
    expect(page.locator(".output")).to_have_text("compiling")

    project.write("../go", "")
    expect(page.locator(".question .added")).to_have_text("+right")
    expect(page.locator(".facts")).to_contain_text("2,000 of 5,000 tokens")
    page.get_by_placeholder("Add a note").fill("looks fine")
    page.keyboard.press("Enter")  # That alone approves nothing.
    select(page, "edit")
    page.get_by_text("Attempt 1").click()
    expect(page.locator(".gate.bad")).to_contain_text("the answer is wrong")
    expect(page.locator(".gate.good")).to_be_visible()
    expect(page.locator("#step .file")).to_contain_text("app.py")
    assert project.show()["questions"]

    press(page, "Approve")
    expect(status(page)).to_contain_text("succeeded")
    expect(page.locator(".gate.bad")).to_be_visible()  # What was unfolded stays so.
    assert project.read("log") == "shipped\n"
    assert project.show()["step"]["ask"]["output"] | {"by": ""} == {"answer": True, "by": "", "note": "looks fine"}


def test_a_foreground_run_goes_on_from_the_page_and_outlives_it(project, site, page):
    project.flow("run", project.steps(*chain(ask(), {"id": "slow", "command": held("go")}, SHIP)), code=3)
    page.goto(site.address("runs/1"))
    press(page, "Approve")
    expect(page.locator(".node.busy .name")).to_have_text("slow")
    site.process.terminate()
    expect(page.locator("#line")).to_have_text("flow ui has stopped")
    project.write("go", "")
    eventually(lambda: project.show()["verdict"] == "success")


def test_an_answer_can_be_left_for_a_later_resume(project, site, page):
    project.flow("run", project.steps(*chain(ask(), SHIP)), code=3)
    page.goto(site.address("runs/1"))
    page.get_by_role("checkbox").uncheck()
    press(page, "Reject")
    expect(page.locator(".question")).to_have_count(0)
    assert project.show()["phase"] == "needs_help"
    press(page, "Resume")
    expect(status(page)).to_contain_text("declined")
    assert project.read("log") == ""


def test_a_terminal_that_is_asking_takes_the_answer_from_the_page(project, site, page, terminal):
    flow = project.steps(*chain(ask(choices=["red", "green"]), {"id": "where", "command": "echo $WHERE > log"}))
    terminal.open(f"WHERE=terminal flow run {flow}")
    terminal.shows("red/green")
    page.goto(site.address("runs/1"))
    expect(page.get_by_role("checkbox")).to_have_count(0)
    press(page, "green")
    terminal.shows("succeeded")
    assert (project.read("log"), project.show()["step"]["ask"]["output"]["answer"]) == ("terminal\n", "green")


def test_a_resume_that_is_refused_says_why_and_keeps_the_answer(project, site, page):
    flow = project.steps(*chain(ask(), SHIP | {"secrets": ["DEPLOY_KEY"]}))
    project.flow("run", flow, code=3, env={"DEPLOY_KEY": "hunter2hunter2"})
    page.goto(site.address("runs/1"))
    press(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("answer is recorded, but the secret DEPLOY_KEY is not set")
    project.flow("resume", 1, env={"DEPLOY_KEY": "hunter2hunter2"})


@pytest.mark.parametrize("verb", ["run", "start"])
def test_resume_rerun_and_stop(project, site, page, verb):
    steps = chain({"id": "one", "command": "echo one >> log; " + held("go")}, {"id": "two", "command": "cat fixed"})
    project.write("go", "")
    project.flow(verb, project.steps(*steps), code=int(verb == "run"))
    page.goto(site.address("runs/1"))
    expect(page.locator("#step .gate.bad")).to_contain_text("fixed")
    project.write("fixed", "")
    press(page, "Resume")
    expect(status(page)).to_contain_text("succeeded")
    assert project.read("log") == "one\n"

    (project.dir / "go").unlink()
    select(page, "one")
    press(page, "Rerun from here")
    eventually(lambda: project.read("log") == "one\none\n")
    press(page, "Stop")
    expect(status(page)).to_contain_text("stopped")
    expect(page.locator(".node.patient")).to_contain_text("interrupted")


def test_a_childs_question_is_listed_once_and_moves_its_parent(project, site, page):
    child = project.steps(ask("Child asks"), name="child.json")
    project.flow("run", project.steps(*chain({"id": "sub", "type": "dispatch", "flow": child}, SHIP)), code=3)
    page.goto(site.address())
    expect(page.locator("#needing .run")).to_have_count(1)
    page.locator("#needing .run").click()
    page.locator("#children .run").click()
    press(page, "Approve")
    page.get_by_text("Child of #1").click()
    expect(page).to_have_title(re.compile("#1 · succeeded"))
    assert project.read("log") == "shipped\n"


def test_a_state_machine_shows_its_state_and_can_be_woken(project, site, page):
    states = "a: {start: true, run: 'true', transitions: [{go: b, wait: 1h}]}\nb: {run: 'true', end: true}"
    project.flow("start", project.write("nap.yaml", f"flow: {{name: nap}}\n{states}"))
    page.goto(site.address("runs/1"))
    expect(page.locator(".node.patient .name")).to_have_text("b")
    press(page, "Wake now")
    expect(page.locator(".node.good")).to_have_count(2)


def test_markup_stays_text_on_the_page_and_in_the_report(project, site, page, agent):
    quoted = shlex.quote(MARKUP)
    edit = agent("edit", f"echo {quoted} > '<img src=x>'; printf '\\033[2J\\342\\200\\256' >> '<img src=x>'")
    say = {"id": "say", "command": f"printf '\\033[31m\\377'; echo {quoted}"}
    flow = project.steps(*chain(edit, say, ask(MARKUP, choices=[MARKUP, "b"])), args={"x": {}}, description=MARKUP)
    project.flow("run", flow, "--x", MARKUP, code=3)
    report = project.write("../report.html", project.flow("export", 1, "--html").stdout).resolve()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    for address in (site.address("runs/1", step="say"), report.as_uri()):
        page.goto(address)
        expect(page.locator(".output").last).to_have_text(f"\ufffd{MARKUP}")
        expect(page.locator(".asked")).to_have_text(MARKUP)
        expect(page.locator(".arg")).to_have_text(MARKUP)
        expect(page.locator(".file code")).to_have_text("<img src=x>")
        expect(page.locator(".added")).to_have_text([f"+{MARKUP}", r"+\x1b[2J\u202e"])
        expect(page.locator("main img, main script")).to_have_count(0)
    assert [url for url in asked if not url.startswith((site.address("runs/1"), report.as_uri()))] == []
    assert [part for part in (site.token, str(project.dir), "<script", "<form") if part in report.read_text()] == []


def test_keys_a_phone_and_the_dark(project, site, page):
    project.flow("run", project.steps(*chain({"id": "first" * 12, "command": "printf %0300d 0"}, SHIP)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(site.address())
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator("#line")).to_have_text("live")
    expect(page.locator("#step h3").first).to_have_text("ship")
    page.keyboard.press("k")
    expect(page.locator(".output")).to_have_text("0" * 300)
    expect(page.locator(".step[aria-current]")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.keyboard.press("u")
    expect(page.locator("#over .run")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_double_click_does_not_answer_the_question_that_moves_under_it(project, site, page):
    project.flow("run", project.steps(ask("To staging?"), ask("To production?", id="live")), code=3)
    page.goto(site.address("runs/1"))
    page.get_by_label("Then resume it here").first.uncheck()
    # The moment that the first question has gone, see what a second click would land on.
    page.evaluate("""() => {
      const { x, y } = document.querySelector(".reply .primary").getBoundingClientRect();
      const [main, left] = [document.querySelector("main"), document.getElementsByClassName("question")];
      window.under = new Promise((done) => new MutationObserver(() => {
        if (left.length === 1) done(document.elementFromPoint(x + 9, y + 9).tagName);
      }).observe(main, { childList: true }));
    }""")
    page.get_by_role("button", name="Approve").first.click()
    assert page.evaluate("under") == "DIV"
    assert [it["text"] for it in project.show()["questions"]] == ["To production?"]
    press(page, "Approve")
    eventually(lambda: not project.show()["questions"])


def test_the_buttons_never_cover_their_question(project, site, page, agent):
    project.flow("run", project.steps(*chain(agent("edit", "seq 200 > long.txt"), ask())), code=3)
    page.goto(site.address("runs/1"))
    asked = page.locator(".asked").bounding_box()
    page.set_viewport_size({"width": 1280, "height": int(asked["y"] + asked["height"]) + 20})
    assert page.locator(".reply").bounding_box()["y"] >= asked["y"] + asked["height"]
