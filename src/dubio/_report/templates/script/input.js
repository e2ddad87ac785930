// From keys and clicks to actions.
const MOVES = { arrowright: "next", arrowleft: "previous" };
const KEYS = { ...MOVES, a: "accept", k: "keep", r: "relabel", d: "drop", c: "clear", u: "undo" };
const deckOf = (element) => decks.find((deck) => deck.root.contains(element));

// The card that has the focus, or is clicked, becomes the current one.
function follow(target) {
  const deck = deckOf(target), position = deck?.elements.indexOf(target.closest(".card"));
  active = deck ?? active;
  if (position >= 0) deck.moveTo(position);
}

function pickerAction(event, key) {
  const step = { arrowdown: 1, arrowup: -1 }[key];
  if (step) picker.highlight(picker.position + step);
  // The R that opened the list may still be held down.
  if (step || (event.repeat && key.length === 1)) return ["stay"];
  if (key === "enter" && event.target === picker.input) {
    return picker.highlighted === undefined ? ["stay"] : ["pick", { index: picker.highlighted }];
  }
  return key === "escape" ? ["cancel"] : [];
}

function pageAction({ target }, key) {
  if (target.matches(".search")) return key === "enter" ? ["stay"] : [];
  if (key === "escape") return viewer.dialog.open ? ["close"] : [];
  if (key === "enter") return target.matches(".card, .photo") ? [viewer.dialog.open ? "close" : "open"] : [];
  if (!Object.hasOwn(KEYS, key) || (key in MOVES && target.matches(".scroll"))) return [];
  // Outside a deck the current card is not marked and may be out of sight, so the first key only goes to it.
  return [viewer.dialog.open || deckOf(target) || key === "u" ? KEYS[key] : "stay"];
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !active) return;
  const key = event.key.toLowerCase(), [action, details] = (picker.dialog.open ? pickerAction : pageAction)(event, key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down may move, but decides only once.
  if (!event.repeat || key in MOVES) perform(action, { ...details, byKey: true });
}

function onClick(event) {
  const { target } = event, button = target.closest("button");
  if (!button || !active) return;
  // The first click of two may have put another button under the pointer.
  if (event.detail > 1 && !("repeats" in button.dataset)) return perform("stay", { onCard: true });
  follow(target);
  perform(button.dataset.action, { index: button.dataset.class, onCard: Boolean(target.closest(".card, dialog")) });
}

function onFilter({ target }) {
  const deck = deckOf(target);
  if (!deck) return;
  (active = deck).applyFilters();
  paint();
  if (deck.root.getBoundingClientRect().top < 0) deck.root.scrollIntoView();
}

// A deck grows as it is reviewed, and buries the sections under it.
function linkTo(heading) {
  const onclick = (event) => {
    event.preventDefault();
    active = decks.find((deck) => heading.parentElement.contains(deck.root)) ?? active;
    heading.scrollIntoView();
  };
  return make("a", { href: "#", textContent: heading.textContent, onclick });
}

function showRate() {
  const chosen = String(byId("error-rate").selectedIndex);
  for (const each of document.querySelectorAll("[data-rate]")) each.hidden = each.dataset.rate !== chosen;
  paint();
}
