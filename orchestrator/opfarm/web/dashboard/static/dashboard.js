// The dashboard's buttons and small forms, and what its other scripts share. Every change goes through the JSON API.
const dashboard = (() => {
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
    throw Object.assign(new Error([message, hint].filter(Boolean).join("\n")), { status: response.status });
  }

  // Messages are written for a terminal, with commands between backticks.
  function tell(message) {
    const code = (text) => Object.assign(document.createElement("code"), { textContent: text });
    find("#problem").replaceChildren(...message.split("`").map((part, at) => (at % 2 ? code(part) : part)));
    find("#problem").hidden = false;
  }

  // One action at a time, so that a double click does not do it twice.
  async function act(action) {
    if (busy) return;
    busy = true;
    find("#problem").hidden = true;
    try {
      await action();
    } catch (error) {
      tell(error.message);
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

  // The page is loaded again after a refusal too, since it showed something that no longer holds.
  async function press({ call: route, then }) {
    const [method, path] = route.split(" ");
    try {
      const answer = await call(method, API + path, method === "POST" ? {} : undefined);
      if (then) return location.assign(then.replace("{id}", encodeURIComponent(answer?.id)));
    } catch (error) {
      if (!error.status) throw error;
      if (error.status !== 401) sessionStorage.refusal = error.message;
    }
    location.reload();
  }
  if (sessionStorage.refusal) tell(sessionStorage.refusal);
  delete sessionStorage.refusal;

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

  // The two jobs to compare stay chosen from one page or filter to the next.
  function keepChosen({ elements }) {
    const radios = document.querySelectorAll("[data-side]");
    function choose(side, job) {
      sessionStorage[`job-${side}`] = elements[side].value = job;
      for (const radio of radios) radio.checked = radio.value === elements[radio.dataset.side].value;
    }
    for (const radio of radios) radio.addEventListener("change", () => choose(radio.dataset.side, radio.value));
    for (const side of ["a", "b"]) {
      elements[side].addEventListener("input", () => choose(side, elements[side].value));
      addEventListener("pageshow", () => choose(side, sessionStorage[`job-${side}`] ?? ""));
    }
  }
  if (find("#chosen")) keepChosen(find("#chosen"));

  return { API, find, call, tell, onSubmit, isBusy: () => busy };
})();
