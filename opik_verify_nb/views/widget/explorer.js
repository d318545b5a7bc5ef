// Shows what the kernel rendered, and sends back what the user does to any `data-action` element.

const RETRY_MS = 4000;
const TYPING_MS = 200;
const PLOT_CONFIG = { displayModeBar: false, showSendToCloud: false, doubleClick: false };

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
  if (node.dataset.plot) {
    node.style.height = fresh.style.height;
    return;
  }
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
      const last = waiting.at(-1);
      if (replaces && last?.action === action && last.key === key) waiting.pop();
      waiting.push({ action, key, value });
      if (!busy) next();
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
    const [pickedPlot, pickedRow] = model.get("picked");
    const row = pickedPlot === name ? pickedRow : null;
    const { color, fontFamily } = getComputedStyle(root);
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
    for (const trace of data.filter((trace) => trace.text)) trace.textfont = { color };
    Object.assign(layout, { paper_bgcolor: "transparent", plot_bgcolor: "transparent" });
    Object.assign(layout.font, { color, family: fontFamily });
    library.plotly.react(host, data, { ...layout, width: host.clientWidth }, PLOT_CONFIG);
    if (!first) return;
    host.on("plotly_click", ({ points }) => send("pick", name, points[0].customdata));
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
  let typing;
  root.addEventListener("click", ({ target }) => {
    const { action, key, value } = target.closest("a, form, [data-action]")?.dataset ?? {};
    if (action && !target.closest("a, form, [data-action]").matches("form, input, select")) {
      send(action, key, value);
    }
  });
  root.addEventListener("submit", (event) => {
    event.preventDefault();
    const { action, key } = event.target.dataset;
    send(action, key, Object.fromEntries(new FormData(event.target, event.submitter)));
  });
  root.addEventListener("input", ({ target }) => {
    const { action, key } = target.dataset;
    if (!action) return;
    const report = () =>
      send(action, key, target.type === "checkbox" ? target.checked : target.value, true);
    if (target.type !== "search" && target.type !== "number") return report();
    clearTimeout(typing);
    if (target.value || target.type === "search") typing = setTimeout(report, TYPING_MS);
  });
  root.addEventListener("keydown", (event) => {
    const step = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" };
    const tab = event.target.role === "tab" && event.target[step[event.key]];
    if (tab) {
      tab.focus();
      tab.click();
    }
    // Jupyter would take the keys that work a control as its own shortcuts.
    if (!event.shiftKey && !event.ctrlKey && !event.metaKey) event.stopPropagation();
  });
}

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "ovx tex2jax_ignore mathjax_ignore";
  root.dataset.lmSuppressShortcuts = "true";
  const { send, receive } = outbox(model, root);
  const plots = plotter(model, root, send);
  listen(root, send);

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
    morph(root, wanted.content);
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
    if (model.get("picked").length && root.matches(":hover")) {
      first?.scrollIntoView({ block: "nearest", behavior: "smooth" });
    }
  });
  model.on("msg:custom", onMessage);
  show();
  return () => {
    plots.stop();
    lazy.disconnect();
  };
}

export default { render };
