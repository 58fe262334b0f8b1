// Buttons, links between steps, and keys.

const toast = document.getElementById("toast");

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const form = event.target, body = new URLSearchParams(new FormData(form, event.submitter)), address = form.action;
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  form.inert = true;
  toast.textContent = await fetch(address, { method: "POST", body }).then(
    (response) => response.text(),
    () => "The page could not reach flow ui.",
  );
  await refresh();
  form.inert = false;
});

document.addEventListener("click", (event) => {
  if (!toast.contains(event.target)) toast.textContent = "";
  const href = event.target.closest("#graph a, #timeline a")?.getAttribute("href");
  if (!href || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  history.replaceState(null, "", href);
  refresh();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") toast.textContent = "";
  if (event.metaKey || event.ctrlKey || event.altKey || event.target.matches("input")) return;
  if (event.key === "u") document.getElementById("home").click();
  const move = { j: 1, k: -1 }[event.key];
  if (!move) return;
  const rows = [...main.querySelectorAll("a.step, a.run")];
  const here = rows.includes(document.activeElement) ? document.activeElement : main.querySelector(".step[aria-current]");
  const next = rows[rows.indexOf(here) + move];
  next?.focus();
  if (next?.matches(".step")) next.click();
});
