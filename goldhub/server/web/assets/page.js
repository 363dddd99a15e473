// Keys, the theme, search as you type, and fragments that load later. The server renders all markup.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
}

// Scales the lineage graph by `factor`. A factor of 0 fits it to its frame.
function zoomGraph(factor) {
  const graph = document.querySelector(".graph");
  graph.style.width = factor ? `${factor * graph.getBoundingClientRect().width}px` : "";
  graph.style.maxWidth = factor ? "none" : "";
}

addEventListener("click", ({ target }) => {
  if (target.closest("[data-theme-switch]")) switchTheme();
  target.closest("[data-dismiss]")?.parentElement.remove();
  const { checkAll, zoom } = target.dataset;
  if (zoom !== undefined) zoomGraph(Number(zoom));
  if (checkAll) document.getElementsByName(checkAll).forEach((checkbox) => (checkbox.checked = target.checked));
  const offer = target.closest("[data-fill]");
  if (offer) Object.assign(document.getElementById(offer.dataset.fill), { value: offer.value }).focus();
});

// A second press while the first is on its way would decide twice.
addEventListener("submit", (event) => {
  if (event.submitter?.name === "preview") {
    event.preventDefault();
    return previewUpload(event.target);
  }
  if (root.ariaBusy && event.target.method === "post") event.preventDefault();
  root.ariaBusy = "true";
});
addEventListener("pageshow", () => (root.ariaBusy = null));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const typing = event.target.matches("input:not([type=checkbox]), textarea, select");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const rows = [...document.querySelectorAll("[data-row]")];
  if (step && rows.length && (!typing || event.target.type === "search")) {
    rows[rows.indexOf(event.target) + step]?.focus();
    event.preventDefault();
  } else if (typing) {
    if (event.key === "Escape") event.target.blur();
  } else if (!event.repeat && !root.ariaBusy) {
    const control = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === event.key.toLowerCase());
    if (!control) return;
    event.preventDefault();
    if (control.matches("input")) control.select();
    else control.click();
    control.focus();
  }
});

// Replaces `fragment` with the element marked `data-part` at `url`.
async function loadFragment(fragment, url, options = {}) {
  try {
    const response = await fetch(url, { headers: { "X-Part": "1" }, ...options });
    if (response.redirected) return location.reload(); // signed out
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const replacement = page.querySelector("[data-part]");
    if (!replacement) throw new Error(page.querySelector("[data-fault]")?.textContent);
    const getControls = (parent) => [...parent.querySelectorAll("a, button")];
    const focusIndex = getControls(fragment).indexOf(document.activeElement);
    fragment.replaceWith(replacement);
    getControls(replacement)[focusIndex]?.focus({ preventScroll: true });
    scheduleRefresh(replacement);
  } catch (error) {
    if (options.signal?.aborted) return;
    const status = fragment.querySelector("[data-status]");
    const cause = error instanceof TypeError || !error.message ? "The server is not answering." : error.message;
    status.textContent = `${cause} ${"refresh" in fragment.dataset ? "Trying again…" : "Reload the page to try again."}`;
    status.classList.remove("loading");
    fragment.ariaBusy = null;
    scheduleRefresh(fragment);
  }
}

function scheduleRefresh(fragment) {
  const { refresh, interval = 1 } = fragment.dataset;
  if (refresh === undefined) return;
  setTimeout(() => {
    // A button that is replaced between the press and the release is never clicked.
    if (document.hidden || fragment.matches(":active")) scheduleRefresh(fragment);
    else loadFragment(fragment, refresh || location.href);
  }, 1000 * interval);
}

const TYPING_DELAY_MS = 150;
let searchController;

addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-live]")) return;
  searchController?.abort();
  const { signal } = (searchController = new AbortController());
  setTimeout(() => {
    if (signal.aborted) return;
    history.replaceState(null, "", `${form.action}?${new URLSearchParams(new FormData(form))}`);
    updateNavigation();
    loadFragment(document.querySelector("[data-results]"), location.href, { signal });
  }, TYPING_DELAY_MS);
});

let uploadController;

function previewUpload(form) {
  uploadController?.abort();
  const { signal } = (uploadController = new AbortController());
  const fragment = form.querySelector("[data-part]");
  const status = fragment.querySelector("[data-status]");
  const [file] = form.elements.file.files;
  if (!file) return;
  if (file.size > form.elements.file.dataset.maxBytes) return (status.textContent = "This file is too large to upload.");
  Object.assign(status, { textContent: "Reading the file and trying the load…", className: "loading" });
  loadFragment(fragment, form.dataset.preview, { method: "POST", body: new FormData(form), signal });
}

// Load is offered only for the file and options that were previewed.
addEventListener("input", ({ target }) => {
  const { form } = target;
  if (!form?.dataset.preview) return;
  uploadController?.abort();
  const fragment = form.querySelector("[data-part]");
  const status = Object.assign(fragment.querySelector("[data-status]"), { textContent: "" });
  form.querySelectorAll("[data-preview-result]").forEach((element) => element.remove());
  if (target.type !== "file") return;
  fragment.replaceChildren(status);
  previewUpload(form);
});

// Carries the entity type and the search text to other pages, until the tab closes or the user signs out.
function updateNavigation() {
  if (!document.querySelector(".top")) return sessionStorage.clear();
  if (document.body.dataset.type) sessionStorage.type = document.body.dataset.type;
  if (location.pathname === "/search") sessionStorage.q = document.querySelector("[name=q]")?.value ?? "";
  const keysByPath = { "/": ["type"], "/search": ["type", "q"], "/review": ["type"] };
  for (const link of document.querySelectorAll(".top nav a, .switch a")) {
    const parameters = new URLSearchParams(link.search);
    for (const key of keysByPath[link.pathname] ?? []) {
      if (key === "type" && link.closest(".switch")) continue;
      if (sessionStorage[key]) parameters.set(key, sessionStorage[key]);
      else parameters.delete(key);
    }
    link.search = parameters;
  }
}

addEventListener("DOMContentLoaded", () => {
  updateNavigation();
  document.querySelectorAll("[data-load]").forEach((fragment) => loadFragment(fragment, fragment.dataset.load));
  document.querySelectorAll("[data-refresh]").forEach(scheduleRefresh);
});
