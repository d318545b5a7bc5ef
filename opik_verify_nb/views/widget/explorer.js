// Shows what the kernel rendered, and sends back what the user does to any `data-action` element.

const RETRY_MS = 4000;
const TYPING_MS = 200;
const TEXT_BOXES = "[type=search], [type=number], [type=text], textarea";

// One copy of plotly.js serves every explorer on the page.
const library = (globalThis.opikVerifyPlotly ??= { asked: 0 });
library.ready ??= new Promise((resolve) => (library.resolve = resolve));

async function loadPlotly(source) {
  if (library.loading) return;
  library.loading = true;
  // A local `module` keeps it from registering with the page's own loader.
  const head = "const module = { exports: {} }, exports = module.exports, define = undefined;\n";
  const blob = new Blob([head, source, "\nexport default module.exports;"], {
    type: "text/javascript",
  });
  const url = URL.createObjectURL(blob);
  library.plotly = (await import(url)).default;
  URL.revokeObjectURL(url);
  library.resolve();
}

// Patches `node` to match `wanted`, so that focus, a drag and drawn plots outlive an update.
// Elements are matched by `data-name` where they have one, and otherwise by position.
function morph(node, wanted) {
  const names = new Set([...wanted.children].map((child) => child.dataset.name));
  const named = new Map();
  for (const child of [...node.children].filter((child) => child.dataset.name)) {
    if (names.has(child.dataset.name)) named.set(child.dataset.name, child);
    else child.remove();
  }
  [...wanted.childNodes].forEach((fresh, position) => {
    const here = node.childNodes[position] ?? null;
    const name = fresh.dataset?.name;
    const old = name ? named.get(name) : here?.dataset?.name ? null : here;
    if (old?.nodeName !== fresh.nodeName || old.parentNode !== node) {
      node.insertBefore(fresh.cloneNode(true), here);
      return;
    }
    // Dropping what stands in the way, unlike moving `old`, keeps the focus inside it.
    while (node.childNodes[position] !== old) node.childNodes[position].remove();
    patch(old, fresh);
  });
  while (node.childNodes.length > wanted.childNodes.length) node.lastChild.remove();
}

function patch(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.dataset.plot) return;
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  morph(node, fresh);
  // A form's fields belong to the user until the form is sent.
  if (node.form && !node.dataset.action) return;
  const editing = node === node.getRootNode().activeElement;
  if (node.type === "checkbox") node.checked = fresh.checked;
  else if (node.matches("input, select") && !editing) node.value = fresh.value;
}

const isGone = (root) => root.classList.contains("ovx-dead");

// Sends one action at a time. While one is under way, a slider's later values replace its earlier.
function outbox(model, root) {
  const sender = Math.random().toString(36).slice(2);
  const waiting = [];
  let busy = false;
  function next() {
    busy = waiting.length > 0;
    root.setAttribute("aria-busy", busy);
    if (busy) model.send({ ...waiting.shift(), sender });
  }
  return {
    send(action, key, value, replaces = false) {
      if (isGone(root)) return;
      const last = waiting.at(-1);
      if (replaces && last?.action === action && last.key === key) waiting.pop();
      waiting.push({ action, key, value });
      if (!busy) next();
    },
    forget() {
      waiting.length = 0;
      next();
    },
    receive(message) {
      if (message.done === sender) next();
    },
  };
}

function plotter(model, root, send) {
  const drawn = new Map();
  const sizes = new ResizeObserver(() => draw());

  function drawOne(host) {
    const name = host.dataset.plot;
    const row = model.get("picked")[name] ?? null;
    const { color } = getComputedStyle(root);
    const spec = model.get("plots")[name];
    const state = JSON.stringify([spec, row, host.clientWidth, color]);
    if (!spec || !host.clientWidth || drawn.get(host) === state) return;
    const first = !drawn.has(host);
    drawn.set(host, state);
    const { data, layout } = structuredClone(spec);
    for (const trace of data.filter((trace) => row !== null && trace.customdata)) {
      trace.selectedpoints = [trace.customdata.indexOf(row)].filter((point) => point >= 0);
      trace.unselected = { marker: { opacity: 0.35 }, textfont: { color } };
    }
    host.classList.toggle("ovx-named", Boolean(layout.meta?.namedRows));
    drawFigure(library.plotly, host, { data, layout });
    if (!first) return;
    host.on("plotly_click", ({ points }) => send("pick", name, points[0].customdata));
    host.addEventListener("click", ({ clientX: x, clientY: y }) => {
      const layout = model.get("plots")[name]?.layout;
      if (!layout?.meta?.namedRows) return;
      // The rows' names come first, and then their figures.
      const labels = [...host.querySelectorAll(".ytick text, .annotation text")];
      const place = labels.findIndex((label) => {
        const box = label.getBoundingClientRect();
        return box.left <= x && x <= box.right && box.top <= y && y <= box.bottom;
      });
      const row = place < 0 ? place : place % layout.yaxis.ticktext.length;
      // Over a mark, plotly reports the click itself.
      if (row >= 0 && !host.classList.contains("ovx-over")) send("pick", name, row);
    });
    host.on("plotly_hover", () => host.classList.add("ovx-over"));
    host.on("plotly_unhover", () => host.classList.remove("ovx-over"));
  }

  function forget(host) {
    sizes.unobserve(host);
    library.plotly.purge(host);
    drawn.delete(host);
  }

  function draw() {
    const hosts = [...root.querySelectorAll("[data-plot]")];
    if (library.plotly) {
      [...drawn.keys()].filter((host) => !hosts.includes(host)).forEach(forget);
      hosts.filter((host) => !drawn.has(host)).forEach((host) => sizes.observe(host));
      hosts.forEach(drawOne);
    } else if (isGone(root)) {
      return;
    } else if (hosts.length && !library.loading && Date.now() - library.asked > RETRY_MS) {
      library.asked = Date.now();
      model.send({ action: "plotly" });
    }
  }

  // The explorer that asked for plotly.js may have been closed before the answer came.
  const retry = setInterval(draw, RETRY_MS / 4);
  library.ready.then(() => {
    clearInterval(retry);
    draw();
  });
  const theme = new MutationObserver(draw);
  theme.observe(document.body, { attributes: true });
  return {
    draw,
    stop() {
      clearInterval(retry);
      theme.disconnect();
      [...drawn.keys()].forEach(forget);
      sizes.disconnect();
    },
  };
}

function listen(root, send) {
  // What was typed waits for a pause, and goes first if the user turns to something else.
  let typed, pause;
  function flush() {
    clearTimeout(pause);
    typed?.();
    typed = null;
  }
  root.addEventListener("focusout", flush);
  root.addEventListener("click", ({ target }) => {
    const control = target.closest("a, form, [data-action]");
    if (!control || control.matches("a, form, input, select")) return;
    flush();
    send(control.dataset.action, control.dataset.key, control.dataset.value);
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    const { action, key } = event.target.dataset;
    send(action, key, Object.fromEntries(new FormData(event.target, event.submitter)));
  });
  root.addEventListener("input", ({ target }) => {
    const { action, key } = target.dataset;
    if (!action) return;
    const value = target.type === "checkbox" ? target.checked : target.value;
    clearTimeout(pause);
    typed = target.type === "number" && !value ? null : () => send(action, key, value, true);
    if (target.matches(TEXT_BOXES)) pause = setTimeout(flush, TYPING_MS);
    else flush();
  });
}

// Plain keys work the controls, and Jupyter must not take them as its own shortcuts. Saving,
// running a cell and other chords stay Jupyter's, but for those that edit text in a box.
function shareKeys(root) {
  function onKey(event) {
    const { target, key } = event;
    if (!root.contains(target)) return;
    const chord = event.ctrlKey || event.metaKey;
    const runs = key === "Enter" && (chord || event.shiftKey || event.altKey);
    const jupyters = runs || (chord && (key === "s" || !target.matches(TEXT_BOXES)));
    // On the target itself: Jupyter matches its shortcuts there before it looks further up.
    target.toggleAttribute("data-lm-suppress-shortcuts", !jupyters);
    // Jupyter runs no cell while a text box has the focus.
    if (runs) {
      root.removeAttribute("data-lm-suppress-shortcuts");
      root.focus({ preventScroll: true });
    }
  }
  // On the window, so that it comes before Jupyter's own listener.
  window.addEventListener("keydown", onKey, true);
  root.addEventListener("keydown", (event) => {
    if (!event.target.hasAttribute("data-lm-suppress-shortcuts")) return;
    event.stopPropagation();
    const step = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" };
    const tab = event.target.role === "tab" && event.target[step[event.key]];
    if (tab) {
      tab.focus();
      tab.click();
    }
  });
  return () => window.removeEventListener("keydown", onKey, true);
}

// Runs `update`. If that takes away what had the focus, the nearest `data-focus` element gets it.
function keepingFocus(root, update) {
  const path = [];
  for (let at = root.getRootNode().activeElement; root.contains(at); at = at.parentElement) {
    path.push(at);
  }
  update();
  if (!path.length || (path[0].isConnected && !path[0].disabled)) return;
  const heirs = path.filter((at) => at.isConnected).map((at) => at.querySelector("[data-focus]"));
  (heirs.find((heir) => heir && !heir.disabled) ?? root).focus({ preventScroll: true });
}

// Calls `changed` with whether the model still has a kernel. Only the host's own model knows.
function watchKernel(model, changed) {
  let own;
  const report = () => own && changed(own.comm_live !== false);
  async function find() {
    own = await Promise.resolve()
      .then(() => model.widget_manager.get_model(model.get("model")))
      .catch(() => null);
    report();
  }
  model.on("comm_live_update", report);
  model.on("change:model", find);
  find();
  // No kernel will close it now, and what it showed would be saved with the notebook.
  return () => own?.comm_live === false && setTimeout(() => own.close(true));
}

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "ovx tex2jax_ignore mathjax_ignore";
  root.tabIndex = -1;
  const { send, receive, forget } = outbox(model, root);
  const plots = plotter(model, root, send);
  listen(root, send);
  const stopSharingKeys = shareKeys(root);

  // Slow parts are asked for only once they are scrolled into view.
  const lazy = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      lazy.unobserve(target);
      send(target.dataset.lazy, "", null, true);
    }
  });

  function show() {
    const wanted = document.createElement("template");
    wanted.innerHTML = model.get("html");
    if (isGone(root)) {
      const controls = wanted.content.querySelectorAll("button, input, select, textarea");
      controls.forEach((control) => (control.disabled = true));
      if (root.contains(document.activeElement)) root.focus({ preventScroll: true });
    }
    keepingFocus(root, () => morph(root, wanted.content));
    lazy.disconnect();
    root.querySelectorAll("[data-lazy]").forEach((part) => lazy.observe(part));
    plots.draw();
  }

  function onMessage(message, buffers) {
    if (message.plotly) loadPlotly(buffers[0]);
    else receive(message);
  }

  model.on("change:html", show);
  model.on("change:plots", show);
  model.on("change:picked", () => {
    plots.draw();
    // Below a tall tab, the answer to a click would otherwise be out of sight.
    const first = root.querySelector(".ovx-row[data-action]");
    if (Object.keys(model.get("picked")).length && root.matches(":hover")) {
      first?.scrollIntoView({ block: "nearest", behavior: "smooth" });
    }
  });
  model.on("msg:custom", onMessage);
  show();
  const release = watchKernel(model, (live) => {
    root.classList.toggle("ovx-dead", !live);
    if (!live) forget();
    show();
  });
  return () => {
    release();
    stopSharingKeys();
    plots.stop();
    lazy.disconnect();
  };
}

export default { render };
