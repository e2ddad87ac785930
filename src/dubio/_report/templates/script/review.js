// Everything that a person can do, whether by key or by click. Most actions are on the active deck's current card.
const enlarged = new Viewer(byId("viewer"));
let decks = [], active;

function decide(cards, checkOf) {
  const checks = cards.map((card) => ({ id: card.id, image: card.image, reason: card.reason ?? "", ...checkOf(card) }));
  return choices.make(checks, { deck: active.name, id: cards[0]?.id });
}

// Every choice moves on, so that the next key never overwrites it.
async function choose(check) {
  const { card } = active, before = card && choices.of(card);
  if (!check) return;
  const isNew = !before || before.verdict !== check.verdict || before.label !== (check.label ?? "") || before.reason === "bulk";
  if (isNew) await decide([card], () => check);
  if (isDrop(check) && copies.allGone(card)) {
    say(`All ${copies.others(card).length + 1} copies of that picture are dropped now, so none of it is left. Undo takes this back.`);
  }
  await active.moveTo(active.position + 1);
}

const chooseBy = (action) => () => choose(active?.card && checkFor(active.card, action));
const chooseLabel = (label) => (data.tags ? switchTag(active.card, label) : choose({ verdict: "label", label }));

const ACTIONS = {
  accept: chooseBy("accept"),
  keep: chooseBy("keep"),
  yes: chooseBy("yes"),
  switchTag: ({ name, number }) => active?.card && switchTag(active.card, name ?? [...switchesOf(active.card).keys()][number - 1]),
  drop: chooseBy("drop"),
  noClass: chooseBy("noClass"),
  relabel() {
    if (!active?.card || !offers(active.card, "relabel")) return;
    const noun = data.tags ? "tag" : "class";
    const unknown = active.kind === "sample" ? undefined : (name) => `Add the ${noun} “${name}”`;
    picker.open({ prompt: `Type a ${noun}, then Enter`, unknown, onPick: chooseLabel });
  },
  cancel: () => picker.dialog.close(),
  pick({ name }) {
    const onPick = picker.dialog.open ? picker.request.onPick : chooseLabel;
    picker.dialog.close();
    return onPick(name);
  },
  clear: () => active?.card && choices.make(choices.toClear(active.card).map(withdrawal), { deck: active.name, id: active.card.id }),
  tick: () => active?.card?.tickable && (active.card.unticked = !active.card.unticked),
  acceptTicked() {
    if (active.kind === "grid") return decide(active.cards.filter((card) => !choices.of(card)), (card) => answer(card, !card.unticked));
    return decide(active.ticked(), (card) => ({ ...checkFor(card, "accept"), reason: "bulk" }));
  },
  nextPair() {
    const menu = active.part(".filter");
    return active.refill({ ...active.filters, filter: menu.options[(menu.selectedIndex + 1) % menu.length].value });
  },
  async dropCopies() {
    active = decks.find(({ name }) => name === "copies");
    const keptFor = new Map(copies.needless());
    await decide([...keptFor.keys()], (card) => ({ verdict: card.image === keptFor.get(card).image ? "drop copy" : "drop" }));
    say(`Dropped ${counted(keptFor.size, "file")}. Each set keeps its first.`);
  },
  async undo() {
    const step = await choices.undo(), deck = decks.find(({ name }) => name === step?.where?.deck);
    if (deck && (await deck.reveal(step.where.id))) store.goTo((active = deck));
    else if (step) say(`Took back ${counted(step.added.length, "choice")}.`);
  },
  next: () => active?.moveTo(active.position + 1),
  previous: () => active?.moveTo(active.position - 1),
  more: () => active.moveTo(active.cards.length),
  open: () => active?.card && !active.single && enlarged.root.showModal(),
  close: () => enlarged.root.close(),
  stay() {},
};
// These have nothing to do with the current card, and do not scroll to it.
const ELSEWHERE = new Set(["save", "clearAll", "dropCopies", "acceptTicked"]);

// Tasks run one after another, so a quick key waits until the choice before it has been saved.
const turns = {
  last: Promise.resolve(),
  waiting: 0, // of the person's own
  failures: 0,

  take(task, { background = false } = {}) {
    const failures = this.failures;
    document.body.ariaBusy = (this.waiting += !background) > 0;
    this.last = this.last.then(async () => {
      try {
        // Keys that were pressed in the belief that a choice had been saved are for other cards.
        if (failures === this.failures) await task();
      } catch (error) {
        if (!(error instanceof Refusal)) reportError(error);
        else if (!background) say(error.message);
        this.failures += !background;
        paint();
      }
      document.body.ariaBusy = (this.waiting -= !background) > 0;
    });
  },
};

// The store has not done what it was asked, and says why.
class Refusal extends Error {}

async function perform(action, details = {}) {
  say("");
  await (store.actions[action] ?? ACTIONS[action])(details);
  if (!active?.card) enlarged.root.close();
  paint();
  if (active && !picker.dialog.open) {
    const element = enlarged.root.open ? enlarged.element : active.element;
    element.focus({ preventScroll: true });
    // Scrolling after a click on a card would move another card under the pointer.
    if (active.single) scrollTo(0, 0);
    else if (!details.onCard && !ELSEWHERE.has(action)) element.scrollIntoView({ block: "nearest" });
  }
  store.afterAction();
}

function paint() {
  document.body.classList.toggle("tags", Boolean(data.tags));
  for (const deck of decks) if (!deck.root.closest("[hidden]")) deck.paint();
  if (enlarged.root.open) enlarged.show(active.card, `${number(active.position + 1)} of ${number(active.cards.length + active.left)}`);
  store.paint();
}
