// The store of a page that has no server: its cards are in the file, and its choices in the browser until they are saved.
const MOST_PAIRS = 200, MOST_UNDONE = 300;
const embedded = (picture) => picture && `data:image/jpeg;base64,${picture}`;

// A browser may refuse storage, and the page then works from memory.
const storage = {
  works: true,
  read(name) {
    try {
      return JSON.parse(localStorage.getItem(`dubio-${name}-${data.key}`));
    } catch {
      this.works = false;
      return null;
    }
  },
  write(name, value) {
    try {
      localStorage.setItem(`dubio-${name}-${data.key}`, JSON.stringify(value));
    } catch {
      this.works = false;
    }
  },
};

if (data.decks.labels) data.decks.sure = data.decks.labels.filter(({ sure }) => sure);
if (data.decks.labels && data.tags) data.decks.grid = data.decks.labels.filter(({ mark }) => mark !== "spot check");
for (const name in data.decks) data.decks[name] = data.decks[name].map((card, index) => ({ ...card, index }));
const everyCard = Object.values(data.decks).flat();
const cardById = new Map(everyCard.map((card) => [card.id, card]));

const store = {
  own: { log: [], saved: [], savedAt: "" }, // what this browser has added, and the rows of the last file that it saved
  thirdClass: "the runner-up",
  keys: {},
  photo: (card) => embedded(card.picture),
  typicalPhoto: embedded,
  holds: (deck, id) => data.decks[deck.name].some((card) => card.id === id),
  goTo() {},

  // Another tab may have changed them. A choice that was saved gives way once the run has it, or a later word on its image.
  load() {
    this.own = (storage.works && storage.read("checks")) || this.own;
    const newest = new Map(data.log.map(({ image, time }) => [image, Date.parse(time)]));
    this.own.log = this.own.log.filter(({ image, time }) => !(time <= this.own.savedAt && Date.parse(time) <= newest.get(image)));
    choices.use([...data.log, ...this.own.log]);
  },

  async append(checks) {
    this.load();
    let clock = Math.max(Date.now(), Date.parse(this.own.log.at(-1)?.time ?? this.own.savedAt) || 0);
    const added = checks.map(({ id, ...check }) => {
      const { path = "", cell = "" } = cardById.get(id) ?? {};
      return { label: "", reason: "", ...check, path, cell, time: new Date(++clock).toISOString() };
    });
    this.own.log.push(...added);
    storage.write("checks", this.own);
    this.load();
    return added.map(({ image, time }) => ({ image, time }));
  },

  async cards(deck, { filter, search, unreviewed }, have, count) {
    const members = new Map(), held = new Set(have);
    const named = data.decks[deck.name].filter((card) =>
      folded(card.path).includes(folded(search)) && !(unreviewed && choices.of({ ...card, kind: deck.kind })));
    for (const card of named) {
      for (const group of groupsOf(card, deck).map((each) => JSON.stringify(each))) members.set(group, [...(members.get(group) ?? []), card]);
    }
    const cards = (filter ? members.get(filter) ?? [] : named).filter(({ id }) => !held.has(id));
    // An image that the person has picked out is no card that the model asked for.
    const reasonOf = (card) => (deck.name === "labels" && !filter && !search.trim() ? card.mark || "doubtful" : "");
    const shown = cards.slice(0, count).map((card) => ({ ...card, reason: reasonOf(card) }));
    return { cards: shown, left: cards.length - shown.length, options: optionsOf(members) };
  },

  isUnsaved: (check) => table.unsavedIds.has(idOf(check)),

  actions: {
    save: () => table.save(),
    clearAll() {
      // The page's own withdrawals go too, which puts the run's checks back in force.
      const own = store.own.log.filter(table.concerns), gone = new Set(own.filter(isWithdrawal).map(targetOf));
      const trained = new Set(data.log.map(idOf));
      const standing = own.filter((check) => (isWithdrawal(check) ? trained.has(targetOf(check)) : !gone.has(idOf(check))));
      return choices.make([...new Set([...standing, ...inForce(own)])].map(withdrawal), null);
    },
  },

  paint() {
    for (const deck of decks) {
      const cards = data.decks[deck.name], reviewed = cards.filter((card) => choices.of({ ...card, kind: deck.kind })).length;
      Object.assign(deck.part("progress"), { max: cards.length, value: reviewed });
      deck.part(".progress span").textContent = `${number(reviewed)} of ${number(cards.length)} reviewed`;
    }
    if (byId("save-bar")) table.paint();
  },

  // A browser that is closed may not say so to the page, so this follows every action.
  afterAction() {
    const placeIn = (deck) => ({ ...deck.filters, shown: deck.cards.length, index: deck.card?.index ?? Number.MAX_SAFE_INTEGER });
    storage.write("place", {
      edition: data.edition,
      decks: Object.fromEntries(decks.map((deck) => [deck.name, placeIn(deck)])),
      active: active?.name,
      focused: enlarged.root.open || picker.dialog.open || Boolean(document.activeElement?.closest(".deck")),
      enlarged: enlarged.root.open,
      history: choices.history.slice(-MOST_UNDONE),
      rate: byId("error-rate")?.value,
      scroll: scrollY,
    });
  },
};

// A pair holds only the labels that are flagged, as in the summary above it.
function groupsOf({ given, guess, flagged, tag }, { kind, ticks }) {
  if (tag && ticks) return [kind === "grid" ? ["Is there", tag] : ["Tag → change", tag, guess === "yes" ? "add" : "remove"]];
  if (data.tags) return (tag ? [tag] : tagsIn(guess || given)).map((each) => ["Tag", each]);
  const pair = given && guess && given !== guess && (flagged || kind === "view") ? [["Labelled → looks like", given, guess]] : [];
  return ticks ? pair : [...(given ? [["Labelled", given]] : guess ? [["Looks like", guess]] : []), ...pair];
}

function optionsOf(members) {
  const options = [...members].map(([value, cards]) => ({ value, names: JSON.parse(value), count: cards.length }));
  const byName = (a, b) => a.names[1].localeCompare(b.names[1], "en", { numeric: true });
  const classes = options.filter(({ names }) => names.length === 2).sort(byName);
  const pairs = options.filter(({ names }) => names.length > 2).sort((a, b) => b.count - a.count).slice(0, MOST_PAIRS);
  const groups = Map.groupBy([...classes, ...pairs], ({ names }) => names[0]);
  return Object.fromEntries([...groups].map(([title, each]) => [title, each.map(({ value, names, count }) => [value, names.slice(1).join(" → "), count])]));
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

// Wiring the page up, and returning to where the person was.
async function start() {
  const stored = storage.read("place");
  // A new training has other cards, and so starts from the top.
  const place = stored?.edition === data.edition && stored.history?.every((step) => step.added) ? stored : {};
  store.load();
  copies.use(["copies", "conflicts"].flatMap((name) => [...Map.groupBy(data.decks[name] ?? [], ({ set }) => set).values()]));
  decks = [...document.querySelectorAll(".deck")].map((root) => new Deck(root));
  for (const deck of decks) {
    const { shown = 0, index = 0, ...filters } = place.decks?.[deck.name] ?? {};
    await deck.refill(filters);
    while (deck.left && (deck.cards.length < shown || deck.cards.at(-1).index < index)) await deck.showMore();
    deck.point(deck.cards.filter((card) => card.index < index).length);
  }
  active = decks.find(({ name }) => name === place.active) ?? decks[0];
  choices.history = place.history ?? [];
  listen();
  window.onpagehide = store.afterAction;
  window.onstorage = ({ key }) => {
    if (!key?.startsWith("dubio-checks-")) return;
    store.load();
    paint();
  };
  window.onbeforeunload = (event) => {
    if (!storage.works && table.unsavedIds.size) event.preventDefault();
  };
  byId("contents").append(...[...document.querySelectorAll("main > section:not(.panel) > h2")].map(linkTo));
  if (byId("error-rate")) {
    byId("error-rate").onchange = showRate;
    for (const option of byId("error-rate").options) if (option.value === place.rate) option.selected = true;
    showRate();
  }
  paint();
  history.scrollRestoration = "manual";
  scrollTo(0, place.scroll ?? 0);
  if (place.focused) await perform(place.enlarged ? "open" : "stay", { onCard: true });
}
