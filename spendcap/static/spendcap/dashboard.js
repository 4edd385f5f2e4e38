// Keeps the page fresh, closes menus, opens a chart's bars and prints. Everything else works without it.
"use strict";

const content = document.getElementById("content");
const live = document.getElementById("live");
const stale = document.getElementById("stale");
const FOCUSABLE = "a, button, summary, input";

let paused = false;
let timer;
let updated = new Date();

// A refresh must not take away what someone is typing, choosing or copying.
function inUse() {
  const input = content.querySelector("input:focus");
  const typing = input && input.value !== input.defaultValue;
  return Boolean(typing || content.querySelector(".menu[open]") || !getSelection().isCollapsed);
}

function replaceContent(fresh) {
  const focused = [...content.querySelectorAll(FOCUSABLE)].includes(document.activeElement) && document.activeElement;
  const alike = () =>
    [...content.querySelectorAll(focused.tagName)].filter(
      (each) => (each.href || each.textContent) === (focused.href || focused.textContent),
    );
  const place = focused && alike().indexOf(focused);
  for (const open of content.querySelectorAll("details[id][open]")) {
    fresh.querySelector(`#${open.id}`)?.setAttribute("open", "");
  }
  for (const box of content.querySelectorAll("input:not([type=hidden])")) {
    const twin = fresh.querySelector(`input[name="${box.name}"]:not([type=hidden])`);
    if (twin && box.value !== box.defaultValue) twin.value = box.value;
  }
  content.replaceChildren(...fresh.childNodes);
  content.dataset.refresh = fresh.dataset.refresh ?? "";
  if (focused) alike()[place]?.focus({ preventScroll: true });
}

async function refresh() {
  if (!paused && !document.hidden && !inUse()) {
    try {
      const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(30000) });
      // Signed out, or no longer a member: the figures must not stay on show.
      if (response.type === "opaqueredirect" || response.status === 404) return location.reload();
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!paused && !inUse()) {
        replaceContent(page.getElementById("content"));
        updated = new Date();
      }
      stale.hidden = true;
    } catch {
      stale.textContent = `The server does not answer. These figures are from ${updated.toLocaleString()}.`;
      stale.hidden = false;
    }
  }
  schedule();
}

function schedule() {
  clearTimeout(timer);
  const seconds = Number(content.dataset.refresh);
  live.hidden = !seconds;
  const still = paused || inUse();
  live.textContent = still ? "Paused" : "Live";
  live.title = `Updated ${updated.toLocaleTimeString()}. Press to ${paused ? "resume" : "pause"}.`;
  live.classList.toggle("paused", still);
  if (seconds) timer = setTimeout(refresh, seconds * 1000);
}

if (live && content.dataset.refresh) {
  live.addEventListener("click", () => {
    paused = !paused;
    refresh();
  });
  document.addEventListener("visibilitychange", refresh);
  schedule();
}

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(event.target) || event.target.closest("a")) menu.open = false;
  }
});
// The figures under a chart have the same links, for the keyboard.
document.addEventListener("click", (event) => {
  const column = event.target.closest(".column[data-href]");
  if (column) location.assign(column.dataset.href);
});
document.addEventListener("keydown", (event) => {
  const menu = document.querySelector(".menu[open]");
  if (menu && event.key === "Escape") {
    menu.open = false;
    menu.querySelector("summary").focus();
  }
});

const printButton = document.getElementById("print");
if (printButton) {
  printButton.hidden = false;
  printButton.addEventListener("click", () => print());
}
