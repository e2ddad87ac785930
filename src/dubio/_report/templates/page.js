"use strict";
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE_SIZE = 24;
const DROP = -1;
const STORAGE_KEY = `dubio-${data.key}`;
const KEYS = { a: "accept", k: "keep", d: "drop", u: "undo" };

// From a path, as its CSV cell, to a class number or DROP.
let choices = new Map();
let remembered = true;
const cardOf = new WeakMap();
const everyCard = () => [...document.querySelectorAll("main .card")];

function recall() {
  try {
    choices = new Map(JSON.parse(localStorage.getItem(STORAGE_KEY)));
  } catch {
    remembered = false;
  }
}

function choose(card, choice) {
  if (choice === undefined) choices.delete(card.cell);
  else choices.set(card.cell, choice);
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...choices]));
  } catch {
    remembered = false;
  }
  refresh();
}

function act(card, action) {
  const choice = { accept: card.suggested, keep: card.given, drop: DROP }[action];
  choose(card, choice);
}

function stateOf(card) {
  const choice = choices.get(card.cell);
  if (choice === undefined) return undefined;
  return choice === DROP ? "drop" : choice === card.given ? "keep" : "relabel";
}

function refresh() {
  if (!data.training) return;
  for (const element of everyCard()) {
    const card = cardOf.get(element), state = stateOf(card), choice = choices.get(card.cell);
    if (state) element.dataset.state = state;
    else delete element.dataset.state;
    const verdicts = { keep: "Kept", drop: "Dropped", relabel: `Now ${data.classes[choice]?.name}` };
    element.querySelector(".verdict").textContent = verdicts[state] ?? "";
    const pressed = state === "relabel" && choice === card.suggested ? "accept" : state;
    for (const button of element.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button.dataset.action === pressed);
    }
  }
  const warning = remembered ? "" : ". This browser forgets them on reload, so save before you leave.";
  byId("tally").textContent = `${choices.size.toLocaleString("en")} reviewed${warning}`;
  byId("save").disabled = choices.size === 0;
}

function describe(card) {
  const percent = card.score > 0.99 ? "Over 99%" : `${Math.round(100 * card.score)}%`;
  return data.training ? `${percent} likely wrong` : `${percent} sure, marked ${card.mark}`;
}

function build(card, scored) {
  const element = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => element.querySelector(selector);
  cardOf.set(element, card);
  if (card.picture) part("img").src = `data:image/jpeg;base64,${card.picture}`;
  else part("img").remove();
  part(".given").textContent = data.classes[card.given].name;
  part(".suggested").textContent = data.classes[card.suggested].name;
  part(".score").textContent = scored ? describe(card) : "";
  part(".path").title = part(".path bdi").textContent = card.path;
  if (card.suggested === card.given) {
    for (const unwanted of element.querySelectorAll('.other, [data-action="accept"]')) unwanted.remove();
  }
  if (data.training) wire(element, card);
  return element;
}

function wire(element, card) {
  for (const button of element.querySelectorAll("button")) {
    button.onclick = () => act(card, button.getAttribute("aria-pressed") === "true" ? "undo" : button.dataset.action);
  }
  const menu = element.querySelector("select");
  // Filled on first use, as there may be thousands of classes on each of thousands of cards.
  menu.onfocus = menu.onpointerdown = () => {
    if (menu.length === 1) menu.append(...data.classes.map((each, number) => new Option(each.name, number)));
  };
  menu.onchange = () => menu.value && choose(card, Number(menu.value));
  menu.onblur = () => (menu.value = "");
}

function showMore() {
  const wanted = byId("filter").value, shown = byId("cards").children.length;
  const matching = data.cards.filter((card) => wanted === "" || card.given === Number(wanted));
  byId("cards").append(...matching.slice(shown, shown + PAGE_SIZE).map((card) => build(card, true)));
  const left = matching.length - byId("cards").children.length;
  byId("more").hidden = left === 0;
  byId("more").textContent = `Show more (${left.toLocaleString("en")} left)`;
  refresh();
}

function move(element, step) {
  if (step > 0 && element === byId("cards").lastElementChild) showMore();
  const cards = everyCard();
  (cards[cards.indexOf(element) + step] ?? element).focus();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const element = event.target.closest(".card"), key = event.key.toLowerCase();
  const step = { arrowright: 1, arrowleft: -1 }[key];
  if (event.target.matches("select")) {
    // Letters belong to the menu, which finds a class by them.
    if (element && (key === "enter" || key === "escape")) element.focus();
    else return;
  } else if (!element) {
    if (step) everyCard()[0]?.focus();
    else return;
  } else if (step) {
    move(element, step);
  } else if (data.training && key === "r") {
    element.querySelector("select").focus();
  } else if (data.training && Object.hasOwn(KEYS, key)) {
    if (key === "a" && !element.querySelector('[data-action="accept"]')) return;
    act(cardOf.get(element), KEYS[key]);
    if (key !== "u") move(element, 1);
  } else {
    return;
  }
  event.preventDefault();
}

function save() {
  const rows = new Map(data.earlier);
  for (const [path, choice] of choices) rows.set(path, choice === DROP ? "" : data.classes[choice].cell);
  const lines = ["path,label", ...[...rows].map((row) => row.join(","))];
  // The byte order mark tells a spreadsheet that this is UTF-8.
  const file = new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "corrections.csv" }).click();
}

function start() {
  byId("error-rate").onchange = (event) => {
    document.querySelectorAll(".answers").forEach((each, index) => (each.hidden = index !== event.target.selectedIndex));
  };
  data.classes.forEach((each, number) => {
    const count = data.cards.filter((card) => card.given === number).length;
    if (count) byId("filter").append(new Option(`${each.name} (${count})`, number));
  });
  byId("filter").onchange = () => {
    byId("cards").replaceChildren();
    showMore();
  };
  byId("more").onclick = showMore;
  document.onkeydown = onKey;
  for (const copies of data.conflicts) {
    const row = Object.assign(document.createElement("div"), { className: "cards" });
    row.append(...copies.map((card) => build(card, false)));
    byId("conflicts").append(row);
  }
  if (data.training) {
    recall();
    byId("save").onclick = save;
    window.onstorage = () => {
      recall();
      refresh();
    };
  }
  showMore();
}

start();
