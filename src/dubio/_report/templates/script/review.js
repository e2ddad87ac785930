// Everything that a person can do, whether by key or by click. Each action is on the active deck's current card.
const MOST_UNDONE = 300;
const stored = storage.read("place");
// A new training has other cards, and so starts from the top.
const place = stored?.edition === data.edition ? stored : {};
const decks = [...document.querySelectorAll(".deck")].map(({ id }) => new Deck(id, data.decks[id], place.decks?.[id]));
let active = decks.find((deck) => deck.name === place.active) ?? decks[0];
choices.history = place.history ?? [];

function decide(cards, labelOf, reasonOf = () => "") {
  const where = { deck: active.name, card: active.cards.indexOf(cards[0]) };
  choices.set(cards.map((card) => [card.cell, labelOf(card), reasonOf(card)]), where);
}

// A key moves on to the next card, and so does a click on the enlarged one. A click in a deck leaves the pointer's card.
function choose(label, byKey) {
  if (!decidable || !active.card || label === undefined) return;
  decide([active.card], () => label, (card) => (active.name === "labels" ? card.mark || "doubtful" : ""));
  if (byKey || viewer.dialog.open) active.moveTo(active.position + 1);
}

const chooseBy = (action) => ({ byKey }) => choose(active.card && labelFor(active.card, action), byKey);

const ACTIONS = {
  accept: chooseBy("accept"),
  keep: chooseBy("keep"),
  drop: chooseBy("drop"),
  relabel: () => decidable && active.card && picker.open(),
  cancel: () => picker.dialog.close(),
  pick({ index, byKey }) {
    picker.dialog.close();
    choose(data.classes[index].cell, byKey);
  },
  clear: () => decidable && active.card && decide([active.card], () => undefined),
  acceptAll: () => decide(active.acceptable(), (card) => labelFor(card, "accept"), () => "bulk"),
  clearAll: () => choices.set(choices.pending().map((image) => [image, undefined]), null),
  undo() {
    const where = choices.undo()?.where;
    if (!where) return;
    active = decks.find((deck) => deck.name === where.deck);
    active.reveal(active.cards[where.card]);
  },
  next: () => active.moveTo(active.position + 1),
  previous: () => active.moveTo(active.position - 1),
  more: () => active.moveTo(active.elements.length),
  open: () => active.card && viewer.show(active),
  close: () => viewer.dialog.close(),
  save: saveTable,
  stay() {},
};
// These have nothing to do with the current card, and do not scroll to it.
const ELSEWHERE = new Set(["save", "clearAll"]);

// A dialog that closes hands the focus back to where it was opened, which is no move by the person.
let performing = false;

function perform(action, details = {}) {
  performing = true;
  ACTIONS[action](details);
  if (!active.card) viewer.dialog.close();
  performing = false;
  paint();
  if (!picker.dialog.open) {
    const element = viewer.dialog.open ? viewer.element : active.element;
    element.focus({ preventScroll: true });
    // Scrolling after a click on a card would move another card under the pointer.
    if (!details.onCard && !ELSEWHERE.has(action)) element.scrollIntoView({ block: "nearest" });
  }
  remember(); // A browser that is closed may not say so to the page.
}

function paint() {
  for (const deck of decks) deck.paint();
  if (viewer.dialog.open) viewer.show(active);
  if (decidable) paintSaveBar();
}

function paintSaveBar() {
  const pending = choices.pending(), unsaved = choices.unsaved().length;
  const elsewhere = pending.filter((image) => !onPage.has(image)).length;
  byId("tally").textContent = [
    `${counted(pending.length, "choice")}, ${unsaved ? `${number(unsaved)} unsaved` : "all saved"}.`,
    elsewhere ? `That includes ${counted(elsewhere, "image")} from an earlier report.` : "",
    storage.works ? "" : "This browser forgets them on reload, so save before you leave.",
  ].join(" ").trim();
  byId("save-bar").hidden = !pending.length && !unsaved && !choices.history.length;
  byId("undo").disabled = !choices.history.length;
  byId("clear-all").disabled = !pending.length;
}

function remember() {
  storage.write("place", {
    edition: data.edition,
    decks: Object.fromEntries(decks.map((deck) => [deck.name, deck.place])),
    active: active?.name,
    focused: viewer.dialog.open || picker.dialog.open || Boolean(document.activeElement?.closest(".deck")),
    enlarged: viewer.dialog.open,
    history: choices.history.slice(-MOST_UNDONE),
    rate: byId("error-rate")?.value,
    scroll: scrollY,
  });
}
