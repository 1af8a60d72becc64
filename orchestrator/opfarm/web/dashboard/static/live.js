// A live page fetches itself again, and changes only what differs, so that scroll, focus and selection stay.
(() => {
  const { find, isBusy } = dashboard;
  const main = find("main");
  const PATIENCE_MS = 5000;
  const GIVE_UP_MS = 60000;

  // A button is never reused for another action, which a finger may be on its way to.
  const keyOf = (node) => [node.nodeName, node.id, node.dataset?.call].join(" ");

  function update(shown, fresh) {
    if (shown.isEqualNode(fresh) || shown.nodeName === "DIALOG") return;
    if (shown.nodeType !== Node.ELEMENT_NODE) return void (shown.nodeValue = fresh.nodeValue);
    if (shown.nodeName === "DETAILS") fresh.open = shown.open;
    for (const name of shown.getAttributeNames()) if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    updateChildren(shown, [...fresh.childNodes]);
  }

  // What has gone is removed first: moving a node would take its focus away.
  function updateChildren(parent, children) {
    const unused = Map.groupBy(parent.childNodes, keyOf);
    const kept = children.map((child) => unused.get(keyOf(child))?.shift());
    for (const gone of [...unused.values()].flat()) gone.remove();
    let place = parent.firstChild;
    children.forEach((child, at) => {
      if (kept[at] && kept[at] === place) place = place.nextSibling;
      else parent.insertBefore(kept[at] ?? child, place);
      if (kept[at]) update(kept[at], child);
    });
  }

  // Null if the farm gave no answer. A refusal, such as for a device that was removed, is an answer.
  async function fetchMain() {
    const late = setTimeout(() => (find("#stale").hidden = isBusy()), PATIENCE_MS);
    try {
      const response = await fetch(location.href, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(GIVE_UP_MS) });
      if (response.status >= 500) return null;
      return new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    } catch {
      return null;
    } finally {
      clearTimeout(late);
    }
  }

  async function refresh() {
    if (!document.hidden && !isBusy()) {
      const fresh = await fetchMain();
      find("#stale").hidden = Boolean(fresh) || isBusy();
      // It has ended or gone, or the session has.
      if (fresh && !fresh.dataset.refreshS && !isBusy()) return location.reload();
      if (fresh && !isBusy()) update(main, fresh);
    }
    setTimeout(refresh, main.dataset.refreshS * 1000);
  }
  if (main.dataset.refreshS) setTimeout(refresh, main.dataset.refreshS * 1000);
})();
