// From keys and clicks to actions.
const MOVES = { arrowright: "next", arrowleft: "previous" };
const KEYS = { ...MOVES, a: "accept", k: "keep", y: "yes", r: "relabel", n: "noClass", d: "drop", c: "clear", u: "undo" };
const deckOf = (element) => decks.find((deck) => deck.root.contains(element));

// On a keyboard with other letters, such as a Cyrillic one, the key's place stands for the Latin letter.
const keyOf = ({ key, code }) => (/^[^\0-\x7f]/.test(key) && /^Key[A-Z]$/.test(code) ? code.at(-1) : key).toLowerCase();

// The card that is clicked, or reached by Tab, becomes the current one.
function follow(target) {
  const deck = deckOf(target), position = deck?.elements.indexOf(target.closest(".card"));
  active = deck ?? active;
  if (position >= 0) deck.point(position);
}

function pickerAction(event, key) {
  const step = { arrowdown: 1, arrowup: -1 }[key];
  if (step) picker.highlight(picker.position + step);
  // The R that opened the list may still be held down.
  if (step || (event.repeat && key.length === 1)) return ["stay"];
  if (key === "enter" && document.activeElement === picker.input) {
    return picker.highlighted === undefined ? ["stay"] : ["pick", { name: picker.highlighted }];
  }
  return key === "escape" ? ["cancel"] : [];
}

function pageAction(_, key) {
  const target = document.activeElement, onCard = target.matches(".card, .photo");
  if (key === "escape") return enlarged.root.open ? ["close"] : [];
  if (key === "enter") return onCard ? [enlarged.root.open ? "close" : "open"] : [];
  if (key === " ") return onCard && active.ticks ? ["tick"] : [];
  if (data.tags && /^[1-9]$/.test(key) && (enlarged.root.open || active?.single || deckOf(target))) return ["switchTag", { number: Number(key) }];
  const action = { ...KEYS, ...store.keys }[key];
  if (!active || typeof action !== "string" || (key in MOVES && target.matches(".scroll"))) return [];
  // Outside a deck the current card is not marked and may be out of sight, so the first key only goes to it.
  return [enlarged.root.open || active.single || deckOf(target) || key === "u" ? action : "stay"];
}

const actionFor = (event) => (picker.dialog.open ? pickerAction : pageAction)(event, keyOf(event));
// A key that is held down may move, but decides only once.
const counts = (event) => !event.repeat || keyOf(event) in MOVES;

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !event.key) return;
  // Letters in a menu or a search box belong to it.
  if (event.target.matches("select, .search")) {
    const deck = deckOf(event.target);
    if (!deck || event.key !== "Enter") return;
    event.preventDefault();
    deck.root.focus({ preventScroll: true });
    return turns.take(() => perform("stay"));
  }
  if (turns.waiting && /^(.|Enter|Escape|Backspace|Arrow.+)$/u.test(event.key)) {
    event.preventDefault();
    return event.repeat || turns.take(() => replay(event));
  }
  const [action, details] = actionFor(event);
  if (!action) return;
  event.preventDefault();
  if (counts(event)) turns.take(() => perform(action, details));
}

// What a key means depends on the keys before it, which may have opened the list of classes.
function replay(event) {
  const [action, details] = actionFor(event), { input } = picker;
  if (action) return perform(action, details);
  if (!picker.dialog.open || event.key.startsWith("Arrow")) return;
  input.value = event.key === "Backspace" ? input.value.slice(0, -1) : input.value + event.key;
  picker.narrow();
}

function onClick(event) {
  const { target } = event, pressed = target.closest("button[data-action]");
  if (!pressed) {
    if (event.detail === 1 && deckOf(target)) turns.take(() => follow(target));
    return;
  }
  const onCard = Boolean(target.closest(".card, dialog")), { action } = pressed.dataset;
  // The first click of two may have put another button under the pointer.
  if (event.detail > 1 && !("repeats" in pressed.dataset)) return turns.take(() => perform("stay", { onCard: true }));
  turns.take(() => {
    follow(target);
    return perform(action === "open" && active.ticks && !enlarged.root.open ? "tick" : action, { ...pressed.dataset, onCard });
  });
}

function onFilter({ target }) {
  const deck = deckOf(target), byPointer = target === pointedAt && !target.matches(".search");
  turns.take(async () => {
    await (active = deck).refill();
    if (byPointer) await perform("stay", { onCard: true });
    paint();
    if (deck.root.getBoundingClientRect().top < 0) deck.root.scrollIntoView();
  });
}

let pointedAt, tabbed = false;

function listen() {
  document.onkeydown = (event) => {
    [pointedAt, tabbed] = [null, event.key === "Tab"];
    onKey(event);
  };
  document.onpointerdown = ({ target }) => {
    [pointedAt, tabbed] = [target.closest("label")?.control ?? target.closest("select, input"), false];
  };
  document.onclick = onClick;
  // The focus also goes back to a card when a dialog closes, or with the second click of two. Those are no moves.
  document.addEventListener("focusin", ({ target }) => tabbed && !turns.waiting && follow(target));
  // A phone's back gesture closes a dialog too.
  enlarged.root.oncancel = () => turns.take(() => perform("close"));
  picker.input.oninput = () => picker.narrow();
  for (const each of document.querySelectorAll(".filter, .unreviewed")) each.onchange = onFilter;
  for (const each of document.querySelectorAll(".search")) each.oninput = onFilter;
}
