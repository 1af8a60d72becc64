// The form that submits a job. Once a model is chosen, it shows what that model needs.
(() => {
  const { API, find, call, tell, onSubmit } = dashboard;
  const form = find("#submit");
  if (!form) return;
  const field = (name) => form.elements.namedItem(name);
  const filesOf = (...names) => names.flatMap((name) => [...field(name).files]);
  const say = (text) => (find("#submit output").value = text);
  const make = (tag, properties, ...children) => {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  };

  // The farm's messages name flags, for which this form has fields. A command keeps its own.
  function inFormWords(message) {
    return message.replace(/`[^`]*`|(--[a-z-]+)( \S*=(?:FILE\.npy|N)\b| FILE\b| DIR\b)?/g, (whole, flag) => {
      const title = flag && find(`#submit [data-flag="${flag}"]`)?.dataset.title;
      return title ? `“${title}”` : whole;
    });
  }
  for (const label of form.querySelectorAll("[data-help]")) label.title = inFormWords(label.dataset.help);

  function refuse(faults) {
    for (const [input] of faults) {
      input.ariaInvalid = true;
      input.closest("details")?.setAttribute("open", "");
    }
    faults[0][0].focus();
    throw new Error(faults.map(([input, message]) => `${input.dataset.title}: ${message}`).join("\n"));
  }

  function typed() {
    const inputs = [...form.elements].filter(({ name, type }) => name && type !== "file");
    return Object.fromEntries(inputs.map(({ name, type, value, checked }) => [name, type === "checkbox" ? `${checked}` : value]));
  }

  // A file is sent each time, since it may have been written again. A browser will not read one that was.
  async function upload(file, name = file.name) {
    say(`Uploading ${file.name}…`);
    try {
      return { name, sha256: (await call("POST", `${API}/files`, file)).sha256 };
    } catch (error) {
      if (await file.slice(0, 1).arrayBuffer().then(() => true, () => false)) throw error;
      const input = [...form.elements].find(({ files }) => [...(files ?? [])].includes(file));
      input.value = "";
      refuse([[input, `${file.name} has changed or moved since you chose it. Choose it again.`]]);
    }
  }

  async function uploadAll(named) {
    const uploads = [];
    for (const [name, file] of named) uploads.push(await upload(file, name));
    return uploads;
  }

  // Each name that the model refers to, with the chosen file that it means, if there is one.
  function companions({ files: names, file_suffix: suffix }, offered) {
    const pathOf = (file) => `/${file.webkitRelativePath || file.name}`;
    const baseOf = (name) => name.split("/").at(-1);
    const nearest = offered.toSorted((a, b) => pathOf(a).split("/").length - pathOf(b).split("/").length);
    const only = (all) => (all.length === 1 ? all[0] : undefined);
    const byPath = (name) => nearest.find((file) => pathOf(file).endsWith(`/${name}`));
    const byBase = (name) => only(names.filter((other) => baseOf(other) === baseOf(name))) && only(offered.filter((file) => file.name === baseOf(name)));
    const unnamed = suffix ? new Set(offered.map(({ name }) => name).filter((name) => name.endsWith(suffix))) : [];
    return [...names, ...unnamed].map((name) => [name, byPath(name) ?? byBase(name)]);
  }

  function uploadCompanions(outline, ...sources) {
    const found = companions(outline, filesOf(...sources));
    const missing = found.filter(([, file]) => !file).map(([name]) => name);
    if (missing.length) refuse([[field(sources[0]), `Choose ${missing.join(", ")} too.`]]);
    return uploadAll(found);
  }

  let outline = null;
  const outlineOf = (model, { runtime, backend, options } = {}) => call("POST", `${API}/outlines`, { model, runtime, backend, options });

  function showCompanions() {
    const found = outline ? companions(outline, filesOf("weights", "folder")) : [];
    const lines = found.length || !outline?.file_suffix ? found : [[`its ${outline.file_suffix} files`]];
    find("#weights").hidden = !lines.length;
    find("#weights ul").replaceChildren(...lines.map(([name, file]) => make("li", { className: file ? "" : "alert" }, file ? `✓ ${name}` : `○ ${name}: not chosen yet`)));
  }

  function show(fresh) {
    const before = { ...history.state, ...typed() };
    const sameDims = outline && fresh && `${outline.dims}` === `${fresh.dims}`;
    outline = fresh;
    find("#outline").hidden = !outline;
    const cells = ({ name, dtype, shape }) => [name, dtype, shape ? shape.join(" × ") || "scalar" : "unknown"];
    find("#outline tbody").replaceChildren(...(outline?.inputs ?? []).map((input) => make("tr", {}, ...cells(input).map((text) => make("td", { className: "name" }, text)))));
    if (!sameDims) {
      find("#dims").replaceChildren(...(outline?.dims ?? []).map((dim) => {
        const input = make("input", { name: `dims.${dim}`, value: before[`dims.${dim}`] ?? "", placeholder: outline.derived_dims.includes(dim) ? "automatic" : "1", inputMode: "numeric" });
        input.dataset.title = `Dimension ${dim}`;
        return make("label", {}, input.dataset.title, input);
      }));
    }
    showCompanions();
  }

  // Readings wait for each other, so that a slow one cannot overwrite a later one.
  let reading = Promise.resolve();
  let chosen = null;
  function readModel({ again }) {
    reading = reading.then(async () => {
      const [file] = filesOf("model");
      if (!file) return show(null);
      try {
        if (again || !chosen) {
          find("#problem").hidden = true;
          chosen = null;
          chosen = await upload(file);
        }
        show(await outlineOf(chosen, (await call("POST", "/submit", { fields: typed() })).options));
      } catch (error) {
        if (again) show(null);
        tell(inFormWords(error.message));
      }
      say("");
    });
  }

  // Choosing the same path again is no `change`, though the file may be another.
  for (const event of ["change", "cancel"]) {
    form.addEventListener(event, ({ target: { name } }) => {
      if (["model", "runtime", "backend", "options"].includes(name)) readModel({ again: name === "model" });
      if (["weights", "folder"].includes(name)) showCompanions();
    });
  }

  async function specOf(options) {
    const [file] = filesOf("model");
    const [reference] = filesOf("reference");
    const request = { ...options, model: await upload(file) };
    show(await outlineOf(request.model, options));
    request.files = await uploadCompanions(outline, "weights", "folder");
    const inputs = filesOf("inputs");
    const inputName = ({ name }) => (outline.inputs.some((input) => `${input.name}.npy` === name) ? name.slice(0, -4) : null);
    request.inputs = await uploadAll(inputs.map((input) => [inputName(input), input]));
    request.samples = await uploadAll(filesOf("samples").map((sample) => [sample.name, sample]));
    if (reference) request.reference = await upload(reference);
    if (reference && !/\.np[yz]$/i.test(reference.name)) {
      request.reference_files = await uploadCompanions(await outlineOf(request.reference), "reference_files", "folder");
    }
    say("Reading the model…");
    // The seed is kept as text, since JavaScript would round a large one.
    return { ...(await call("POST", `${API}/specs`, request)), seed: options.seed };
  }

  // The key stays while the form does, so pressing again after a lost answer makes no second job.
  let key = null;
  form.addEventListener("input", ({ target }) => {
    key = target.ariaInvalid = null;
    history.replaceState({ ...history.state, ...typed() }, "");
  });

  // Back from a job, the form is as it was left. A browser alone restores only some fields.
  addEventListener("pageshow", () => setTimeout(() => {
    for (const [name, value] of Object.entries(history.state ?? {})) {
      if (field(name)?.type === "checkbox") field(name).checked = value === "true";
      else if (field(name)) field(name).value = value;
    }
    if (!outline) readModel({ again: true });
  }));

  onSubmit(form, async () => {
    key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    try {
      await reading;
      const { options, ticket, faults } = await call("POST", "/submit", { fields: typed() });
      const wrong = Object.entries(faults).map(([name, message]) => [field(name), message]);
      if (!filesOf("model").length) wrong.unshift([field("model"), "Choose a file."]);
      if (wrong.length) refuse(wrong);
      const [job] = await call("POST", `${API}/jobs`, { ...ticket, spec: await specOf(options), idempotency_key: key });
      key = null;
      location.assign(`/jobs/${encodeURIComponent(job.id)}`);
    } catch (error) {
      throw new Error(inFormWords(error.message));
    } finally {
      say("");
    }
  });
})();
