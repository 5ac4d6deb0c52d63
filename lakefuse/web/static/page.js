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

addEventListener("click", ({ target, detail }) => {
  // A node that was chosen by keyboard has the focus on the next page too.
  if (!detail && target.matches(".version")) sessionStorage.setItem("focus", target.ariaLabel);
  if (target.closest("#theme")) switchTheme();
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

addEventListener("submit", ({ target }) => {
  if ("slow" in target.dataset) target.ariaBusy = "true";
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  // A graph shrinks to fit, as long as its text stays legible.
  for (const graph of document.querySelectorAll(".graph")) {
    const width = graph.getAttribute("width");
    graph.style.maxWidth = `max(100%, ${width * 0.75}px)`;
  }
  const chosen = sessionStorage.getItem("focus");
  sessionStorage.removeItem("focus");
  [...document.querySelectorAll(".version")].find((node) => node.ariaLabel === chosen)?.focus();
  // A large graph opens on what was chosen, or else at its end, where the latest versions are.
  for (const canvas of document.querySelectorAll(".canvas")) {
    const node = canvas.querySelector("[aria-current], .subject, .version:last-child");
    if (!node) continue;
    const inner = node.getBoundingClientRect();
    const outer = canvas.getBoundingClientRect();
    if (inner.right > outer.right) canvas.scrollLeft += inner.left - outer.left - (outer.width - inner.width) / 2;
    if (inner.bottom > outer.bottom) canvas.scrollTop += inner.top - outer.top - outer.height / 2;
  }
});
