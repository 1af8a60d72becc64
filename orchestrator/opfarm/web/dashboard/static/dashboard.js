// The dashboard's buttons, forms and live pages. Every change goes through the JSON API.
(() => {
  const API = "/api/v1";
  const find = (selector) => document.querySelector(selector);
  let busy = false;

  async function call(method, url, body, headers = {}) {
    const isJson = body !== undefined && !(body instanceof File);
    const response = await fetch(url, {
      method,
      body: isJson ? JSON.stringify(body) : body,
      headers: { "X-Opfarm-Request": "1", "Content-Type": isJson ? "application/json" : "application/octet-stream", ...headers },
    }).catch(() => {
      throw new Error("The farm does not answer.\nCheck it with `opfarm status`, then try again.");
    });
    const answer = await response.json().catch(() => null);
    if (response.ok) return answer;
    const { message, hint } = answer?.error ?? { message: `The server answered ${response.status}.` };
    throw new Error([message, hint].filter(Boolean).join("\n"));
  }

  // One action at a time, so that a double click does not do it twice.
  async function act(action) {
    if (busy) return;
    busy = true;
    find("#problem").hidden = true;
    try {
      await action();
    } catch (error) {
      find("#problem").textContent = error.message;
      find("#problem").hidden = false;
      busy = false;
    }
  }
  addEventListener("pageshow", () => (busy = false));

  function onSubmit(form, action) {
    form?.addEventListener("submit", (event) => {
      if (event.submitter?.formMethod === "dialog") return;
      event.preventDefault();
      act(() => action(form));
    });
  }

  async function press({ call: route, body, then }) {
    const [method, path] = route.split(" ");
    const answer = await call(method, API + path, method === "POST" ? JSON.parse(body ?? "{}") : undefined);
    if (then) location.assign(then.replace("{id}", encodeURIComponent(answer?.id)));
    else location.reload();
  }

  document.addEventListener("click", ({ target }) => {
    const data = target.closest("button")?.dataset ?? {};
    if (data.call && (!data.confirm || confirm(data.confirm))) act(() => press(data));
    if (data.reserve) {
      find("#reserve span").textContent = data.reserve;
      find("#reserve form").dataset.device = data.reserve;
      find("#reserve").showModal();
    }
  });

  onSubmit(find("#reserve form"), async ({ dataset, elements }) => {
    find("#reserve").close();
    await call("POST", `${API}/devices/reserve`, { device: dataset.device, duration_s: elements.hours.value * 3600, reason: elements.reason.value || null });
    location.reload();
  });

  function logIn(form) {
    function byLink() {
      const code = location.hash.slice(1);
      history.replaceState(null, "", location.pathname + location.search);
      act(async () => {
        await call("POST", "/login/link", { code });
        location.replace(form.dataset.then);
      });
    }
    onSubmit(form, async () => {
      const token = form.elements.token.value.trim();
      if (/[^!-~]/.test(token)) throw new Error("That is not a token: it holds a space or a special character.");
      await call("POST", `${API}/session`, undefined, { Authorization: `Bearer ${token}` });
      location.replace(form.dataset.then);
    });
    addEventListener("hashchange", byLink);
    if (location.hash) byLink();
    else if ("again" in form.dataset) location.replace(form.dataset.then);
  }
  if (find("#login")) logIn(find("#login"));

  function pairs(text) {
    const lines = text.split("\n").map((line) => line.trim()).filter(Boolean);
    return Object.fromEntries(lines.map((line) => {
      const at = line.indexOf("=");
      if (at < 1) throw new Error(`"${line}" is not KEY=VALUE.`);
      return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
    }));
  }

  const uploaded = new WeakMap();
  async function upload(files, nameOf) {
    const named = [];
    for (const file of files) {
      find("#submit output").value = `Uploading ${file.name}…`;
      if (!uploaded.has(file)) uploaded.set(file, (await call("POST", `${API}/files`, file)).sha256);
      named.push({ name: nameOf(file), sha256: uploaded.get(file) });
    }
    return named;
  }

  async function specOf(fields) {
    const request = {};
    for (const { name, type, value, checked, dataset } of document.querySelectorAll("#submit [data-form]")) {
      if (type === "checkbox") request[name] = checked;
      else if (type === "textarea") request[name] = pairs(value);
      else if (value.trim()) request[name] = dataset.form === "percent" ? value / 100 : value.trim();
    }
    const inputs = [...fields.inputs.files];
    const inputName = ({ name }) => (inputs.length > 1 && name.endsWith(".npy") ? name.slice(0, -4) : null);
    [request.model] = await upload(fields.model.files, (file) => file.name);
    request.files = await upload([...fields.weights.files, ...fields.folder.files], (file) => file.webkitRelativePath || file.name);
    request.inputs = await upload(inputs, inputName);
    find("#submit output").value = "Reading the model…";
    // Numbers are sent as text, and the seed is kept so, since JavaScript would round a large one.
    return { ...(await call("POST", `${API}/specs`, request)), seed: request.seed };
  }

  // The key stays while the form does, so pressing again after a lost answer makes no second job.
  let key = null;
  find("#submit")?.addEventListener("input", () => (key = null));
  onSubmit(find("#submit"), async ({ elements: fields }) => {
    key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    try {
      const ticket = { device: fields.device.value.trim() || "local", priority: Number(fields.priority.value), labels: pairs(fields.labels.value) };
      const [job] = await call("POST", `${API}/jobs`, { ...ticket, spec: await specOf(fields), idempotency_key: key });
      key = null;
      location.assign(`/jobs/${encodeURIComponent(job.id)}`);
    } finally {
      find("#submit output").value = "";
    }
  });

  // A live page fetches itself again and swaps the parts that changed, but not one whose text is selected.
  function keepFresh(main) {
    const sources = new WeakMap([...main.children].map((part) => [part, part.outerHTML]));

    function swap(parts) {
      const shown = [...main.children];
      parts.forEach((part) => sources.set(part, part.outerHTML));
      if (parts.length !== shown.length) return main.replaceChildren(...parts);
      shown.forEach((old, index) => {
        const selected = !getSelection().isCollapsed && old.contains(getSelection().anchorNode);
        if (!selected && sources.get(old) !== sources.get(parts[index])) old.replaceWith(parts[index]);
      });
    }

    async function refresh() {
      if (!document.hidden && !busy) {
        const response = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
        const html = response?.ok ? await response.text().catch(() => null) : null;
        const fresh = html && new DOMParser().parseFromString(html, "text/html").querySelector("main");
        find("#stale").hidden = Boolean(fresh) || busy;
        // It has ended, or the session has.
        if (fresh && !fresh.dataset.refreshS && !busy) return location.reload();
        if (fresh && !busy) swap([...fresh.children]);
      }
      setTimeout(refresh, main.dataset.refreshS * 1000);
    }
    setTimeout(refresh, main.dataset.refreshS * 1000);
  }
  if (find("main").dataset.refreshS) keepFresh(find("main"));
})();
