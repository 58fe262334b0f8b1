// Makes an element like another, and keeps what the reader has done to it: focus, scrolling, typing and unfolding.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    // Text that only grows is added to, so that a selection in it survives.
    if (fresh.data.startsWith(old.data)) old.appendData(fresh.data.slice(old.length));
    else old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "inert" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const wanted = [...fresh.childNodes], spare = Map.groupBy(old.childNodes, keyOf);
  const twins = wanted.map((child) => spare.get(keyOf(child))?.shift());
  for (const unwanted of [...spare.values()].flat()) unwanted.remove();
  let place = old.firstChild;
  wanted.forEach((child, at) => {
    const twin = twins[at];
    if (twin) morph(twin, child);
    // Moving an element would take its focus away, so the text in its way is moved instead.
    if (twin?.nodeType === Node.ELEMENT_NODE) {
      while (place?.nodeType === Node.TEXT_NODE) {
        const text = place;
        place = place.nextSibling;
        text.remove();
      }
    }
    if (twin && twin === place) place = place.nextSibling;
    else old.insertBefore(twin ?? child, place);
  });
}
