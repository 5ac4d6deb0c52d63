// Conveniences only: every page works without this script.
"use strict";

const root = document.documentElement;
root.dataset.theme = localStorage.getItem("theme") ?? "";

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
  root.dataset.theme = next === preferred ? "" : next;
  localStorage.setItem("theme", root.dataset.theme);
}

// Every action loads a page. One that stays at the same path carries over where the reader was.
const controls = "a[href], button, input, select, summary";
const nameOf = (control) => control.getAttribute("aria-label") ?? control.textContent.trim();
const namesakes = (name) => [...document.querySelectorAll(controls)].filter((one) => nameOf(one) === name);

function remember(control, address) {
  if (!control?.matches(controls)) return;
  const { pathname, hash } = new URL(address, location);
  const stays = pathname === location.pathname;
  if (!stays && !control.closest(".tabs")) return;
  const regions = [...document.querySelectorAll("[data-region], .card")];
  const list = control.closest(".pager, .search, .tabs, thead") && regions.findIndex((one) => one.contains(control));
  const name = nameOf(control);
  const nth = namesakes(name).indexOf(control);
  sessionStorage.setItem("action", JSON.stringify({ pathname, name, nth, list, scrolls: stays && !hash, top: scrollY }));
}

function resume() {
  const action = JSON.parse(sessionStorage.getItem("action"));
  sessionStorage.removeItem("action");
  if (action?.pathname !== location.pathname) return;
  const list = document.querySelectorAll("[data-region], .card")[action.list];
  const result = list ?? document.querySelector("#result");
  const same = namesakes(action.name);
  const control = same[action.nth] ?? same.at(-1);
  if (!control && result) result.tabIndex = -1;
  (control ?? result)?.focus({ preventScroll: true });
  if (!action.scrolls) return;
  scrollTo(0, action.top);
  const top = result?.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight * 0.6) result.scrollIntoView();
}

// A page that ran out of time offers more. Its parts are replaced in place, so typing is not disturbed.
async function loadTheRest() {
  for (let link; (link = document.querySelector("[data-more]")); ) {
    const answer = await fetch(link.href);
    if (!answer.ok) return location.replace(link.href);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const focused = document.activeElement;
    for (const part of document.querySelectorAll("[data-part]")) part.replaceWith(page.getElementById(part.id));
    fitGraphs();
    if (!focused.isConnected) namesakes(nameOf(focused))[0]?.focus({ preventScroll: true });
  }
}

async function copy(button) {
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest("a[href]");
  // Dragging over a cell selects its text, and is no request for its blame.
  if (link?.closest(".preview") && !getSelection().isCollapsed) event.preventDefault();
  else if (link && !event.ctrlKey && !event.metaKey) remember(link, link.getAttribute("href"));
  if (target.closest("#theme")) switchTheme();
  if (target.matches(".copy")) copy(target).catch(() => getSelection().selectAllChildren(target.previousElementSibling));
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
});

addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    const menu = document.querySelector(".menu[open]");
    menu?.removeAttribute("open");
    menu?.querySelector("summary").focus();
  }
  // Many layouts need AltGr or Option for a bracket, and Windows reports AltGr as Ctrl and Alt.
  if ((event.ctrlKey && !event.altKey) || event.metaKey || event.target.matches("input, select")) return;
  const search = document.querySelector("[type=search]");
  if (event.key === "/" && search) {
    event.preventDefault();
    search.select();
    search.focus();
  }
  if (event.key === "]") document.querySelector("[rel=next]")?.click();
  if (event.key === "[") document.querySelector("[rel=prev]")?.click();
});

addEventListener("submit", ({ target, submitter }) => {
  remember(target.contains(document.activeElement) ? document.activeElement : submitter, target.action);
  if ("slow" in target.dataset) target.ariaBusy = "true";
});

function fitGraphs() {
  // A graph shrinks to fit, as long as its text stays legible.
  for (const graph of document.querySelectorAll(".graph")) {
    const width = graph.getAttribute("width");
    graph.style.maxWidth = `max(100%, ${width * 0.75}px)`;
  }
  // A large graph opens on what was chosen, or else at its end, where the latest versions are.
  for (const canvas of document.querySelectorAll(".canvas")) {
    const node = canvas.querySelector("[aria-current], .subject, .version:last-child");
    if (!node) continue;
    const inner = node.getBoundingClientRect();
    const outer = canvas.getBoundingClientRect();
    if (inner.right > outer.right) canvas.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
    if (inner.bottom > outer.bottom) canvas.scrollTop += inner.top - outer.top - outer.height / 2;
  }
}

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  fitGraphs();
  for (const chosen of document.querySelectorAll("td[aria-current]")) {
    const strip = chosen.closest(".scroll");
    const hidden = chosen.getBoundingClientRect().right - strip.getBoundingClientRect().right;
    if (hidden > 0) strip.scrollLeft += hidden + 32;
  }
  resume();
  loadTheRest().catch(() => {}); // Its link still works.
});
