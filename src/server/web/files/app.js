// Signs in, keeps the page up to date, and sends orders. Paths are relative, so a proxy may put it all under a prefix.

import { patchChildren } from "./patch.js";

const REFRESH_MS = 2000;
const PATIENCE_MS = 30000;
const MOST_OUTPUT = 100000;
const find = (selector, within = document) => within.querySelector(selector);
const [main, choices, signIn] = ["main", "#choices", "#sign-in"].map((selector) => find(selector));

async function call(path, { method = "GET", body, headers } = {}) {
  const token = sessionStorage.token;
  const response = await fetch(path, {
    method,
    body: JSON.stringify(body),
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json", ...headers },
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `the broker answers ${response.status}` }));
  if (response.status === 401 && token === sessionStorage.token) forget(detail);
  throw new Error(detail);
}

let timer;
let latest = 0;
let updated;

async function refresh() {
  clearTimeout(timer);
  const own = ++latest;
  document.body.classList.toggle("signed-in", Boolean(sessionStorage.token));
  signIn.hidden = Boolean(sessionStorage.token);
  if (!sessionStorage.token) {
    main.replaceChildren();
    showOffline("");
    return;
  }
  try {
    const text = await (await call(`web/view?${new URLSearchParams(new FormData(choices))}`)).text();
    if (own !== latest) return;
    patchChildren(main, new DOMParser().parseFromString(text, "text/html").body);
    updated = new Date().toLocaleTimeString();
    showOffline("");
  } catch (error) {
    if (own !== latest) return;
    showOffline(`Cannot update: ${error.message}.${updated ? ` This is from ${updated}.` : ""}`);
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

function showOffline(words) {
  const banner = find("#offline");
  if (banner.textContent !== words) banner.textContent = words;
  banner.hidden = !words;
}

// A token lasts only as long as its tab.
function enter(token) {
  if (!/^[!-~]+$/.test(token)) return forget("that is not a token");
  sessionStorage.token = token;
  signIn.reset();
  refresh();
}

function forget(why) {
  delete sessionStorage.token;
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
  find(".error", signIn).textContent = why;
  refresh();
  signIn.elements.token.focus();
}

function followLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname);
  enter(token);
}

/** Shows a dialog. Its form sends `order`, which returns words for its success. */
function open(dialog, order) {
  const [form, error] = [find("form", dialog), find(".error", dialog)];
  error.textContent = "";
  form.onsubmit = order && (async (event) => {
    event.preventDefault();
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    try {
      find("#done").replaceChildren(element("span", await order(form.elements)));
      dialog.close();
      refresh();
    } catch (failure) {
      error.textContent = failure.message;
    }
    form.ariaBusy = null;
  });
  dialog.showModal();
}

const element = (name, textContent) => Object.assign(document.createElement(name), { textContent });

async function why(subject) {
  const dialog = find("#answer");
  const [title, list, error] = ["h2", "ul", ".error"].map((selector) => find(selector, dialog));
  title.textContent = subject;
  list.replaceChildren();
  open(dialog);
  const { lines = [], message = "" } = await call(`api/v1/why/${encodeURIComponent(subject)}`)
    .then((response) => response.json())
    .catch((failure) => failure);
  if (title.textContent !== subject) return;
  list.replaceChildren(...lines.map((line) => element("li", line)));
  error.textContent = message;
}

function confirmOrder({ method, path, question }) {
  find("#question").textContent = question;
  open(find("#confirm"), () => call(`api/v1/${path}`, { method }).then(() => "Done."));
}

const names = (id) => [...find(id).options].map((option) => option.value);
const offerGroups = (select, id) => select.replaceChildren(...names(id).map((name) => new Option(name, name, false, name === choices.elements.group.value)));
// The same for each try, so that one whose answer was lost is not filed twice.
const newKey = () => ({ "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") });

function submitJob() {
  const [dialog, headers] = [find("#submitting"), newKey()];
  offerGroups(find("select", dialog), "#job-groups");
  open(dialog, async ({ group, title, script, array, time, cpus, memory }) => {
    const text = (field) => field.value.trim() || null;
    const job = { group: group.value, name: text(title), script: script.value, array: text(array), time: time.value, cpus: cpus.valueAsNumber, memory: text(memory) };
    const [{ id }] = await (await call("api/v1/jobs", { method: "POST", body: { jobs: [job] }, headers })).json();
    return `Submitted ${id}.`;
  });
}

function showOutput(id) {
  const dialog = find("#output");
  find("h2", dialog).textContent = id;
  open(dialog);
  dialog.querySelectorAll("pre").forEach(async (pre) => {
    const text = new Text();
    pre.replaceChildren(text);
    try {
      const { body } = await call(`api/v1/jobs/${id}/output?part=${pre.dataset.part}`);
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      for (let chunk; text.length < MOST_OUTPUT && !(chunk = await reader.read()).done; ) text.appendData(chunk.value);
      if (text.length >= MOST_OUTPUT) text.appendData(`\n... \`updraft job output ${id}\` has the rest.`);
      reader.cancel();
    } catch (failure) {
      find(".error", dialog).textContent = failure.message;
    }
  });
}

function fileRequest() {
  const dialog = find("#filing");
  const fields = find("form", dialog).elements;
  offerGroups(fields.group, "#own-groups");
  fields.flavor.replaceChildren(new Option("CPUs", ""), ...names("#flavors").map((name) => new Option(`workers of ${name}`, name)));
  fields.flavor.onchange = () => (fields.memory.disabled = Boolean(fields.flavor.value));
  fields.flavor.onchange();
  const headers = newKey();
  open(dialog, async ({ group, amount, flavor, memory, duration, priority, after, afterAny, start, spread, datasets, locality, output }) => {
    const ids = (field) => field.value.split(/[\s,]+/).filter(Boolean);
    const ask = flavor.value
      ? { flavor: flavor.value, count: amount.valueAsNumber }
      : { cpus: amount.valueAsNumber, memory_per_cpu: memory.value.trim() || null };
    const order = { priority: priority.valueAsNumber, after: ids(after), after_any: ids(afterAny) };
    const time = { start: start.value ? new Date(start.value).toISOString() : null, spread: spread.value };
    const data = { datasets: ids(datasets), locality: locality.value, output: output.value.trim() || null };
    const body = { ...ask, ...order, ...time, ...data, group: group.value, duration: duration.value };
    const { id } = await (await call("api/v1/requests", { method: "POST", body, headers })).json();
    return `Filed ${id}.`;
  });
}

function turnTo(page) {
  choices.elements.page.value = page;
  refresh();
}

async function signOut() {
  const failure = await call("api/v1/sign-in", { method: "DELETE" }).then(() => null, (error) => error);
  forget(failure ? `You are signed out here, but your link may still work: ${failure.message}` : "");
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const data = button?.dataset ?? {};
  if (data.why) why(data.why);
  else if (data.path) confirmOrder(data);
  else if (data.output) showOutput(data.output);
  else if (button?.id === "new-job") submitJob();
  else if (data.page) turnTo(data.page);
  else if ("close" in data) button.closest("dialog").close();
  else if (button?.id === "new-request") fileRequest();
  else if (button?.id === "sign-out") signOut();
});
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "dialog") event.preventDefault();
  if (form === signIn) enter(form.elements.token.value.trim());
  if (form.id === "ask") why(form.elements.subject.value.trim());
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  find("#ask input").focus();
});
main.addEventListener("input", () => turnTo(0));
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", followLink);
followLink();
refresh();
