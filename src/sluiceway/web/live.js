// Keeps the page up to date, by asking the server for its main part.

const main = document.querySelector("main"), line = document.getElementById("line");
let timer, latest = 0, revealed, asked, settling;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest, began = performance.now();
  let state = ["good", "live"];
  try {
    const response = await fetch(location.href, { headers: { "X-Partial": "1" } });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    if (turn !== latest) return;
    if (fresh) {
      morph(main, fresh);
      document.title = main.dataset.title;
      reveal();
      settle();
    } else state = ["bad", "open the address that flow ui printed last"];
  } catch {
    if (turn !== latest) return;
    state = ["bad", "flow ui has stopped"];
  }
  if (line.textContent !== state[1]) [line.className, line.textContent] = state;
  timer = setTimeout(refresh, Math.max(document.hidden ? 5000 : 500, 3 * (performance.now() - began)));
}

// When another step is selected, scroll the graph and the timeline to it, and leave the page where it is.
function reveal() {
  if (revealed === (revealed = main.querySelector(".panel")?.dataset.key)) return;
  for (const current of main.querySelectorAll("[aria-current]")) {
    const frame = current.closest(".card"), inner = current.getBoundingClientRect(), outer = frame.getBoundingClientRect();
    if (inner.left < outer.left || inner.right > outer.right) frame.scrollLeft += inner.x - outer.x - (outer.width - inner.width) / 2;
    if (inner.top < outer.top || inner.bottom > outer.bottom) frame.scrollTop += inner.y - outer.y - (outer.height - inner.height) / 2;
  }
}

// A question that has just come, or moved up, takes no answer for a moment: the click was meant for what was there before.
function settle() {
  if (asked === (asked = [...main.querySelectorAll(".question")].map((form) => form.id).join())) return;
  const hold = (held) => main.querySelectorAll(".reply button").forEach((button) => (button.inert = held));
  hold(true);
  clearTimeout(settling);
  settling = setTimeout(hold, 1000, false);
}

document.addEventListener("visibilitychange", refresh);
reveal();
settle();
refresh();
