// The store of the live page: the server has the cards, and a choice counts once the server has it on the disk.
const POLL_MS = 400, PATIENCE_MS = 4000, SAVING_PATIENCE_MS = 35000, CARDS_AHEAD = 2, LAST_SHOWN = 5;
const LOST = "The connection to dubio is lost, so no choice can be saved. Those shown as done are safe. If you stopped dubio review, start it again and open its new address.";

async function ask(what, body, patience = SAVING_PATIENCE_MS) {
  let response, text;
  try {
    response = await fetch(what, { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(patience) });
    text = await response.text();
  } catch {
    response = null;
  }
  store.lost = !response || response.status === 403;
  if (store.lost) throw new Refusal(what === "checks" ? "That choice may not have been saved." : "There is no answer from dubio.");
  if (!response.ok) throw new Refusal(text);
  return JSON.parse(text);
}

// The deck that the model deals, one card at a time. A card that has been shown stays as it was dealt.
class Stage extends Deck {
  single = true;
  ahead = []; // the next cards, whose photos are loaded already. A refit replaces them.
  viewer = new Viewer(this.part(".viewer"));

  get element() {
    return this.viewer.element ?? this.part(".end");
  }

  refill() {
    return this.moveTo(this.position);
  }

  async moveTo(position) {
    const end = this.cards.length;
    if (position >= end) {
      // Another tab may have decided them.
      this.ahead = this.ahead.filter((card) => !choices.of(card));
      if (!this.ahead.length) await this.lookAhead();
      this.cards.push(...this.ahead.splice(0, 1));
      turns.take(() => this.lookAhead(), { background: true });
    }
    this.point(Math.min(position, end));
  }

  point(position) {
    this.position = Math.max(0, Math.min(position, this.cards.length));
  }

  async lookAhead() {
    const { cards } = await store.cards(this, {}, this.cards.map(({ id }) => id), CARDS_AHEAD);
    this.ahead = cards.map((card) => ({ ...card, kind: this.kind }));
    this.loading = this.ahead.map((card) => make("img", { src: store.photo(card, "large") }));
  }

  paint() {
    const skipped = this.cards.slice(0, this.position).filter((card) => !choices.of(card)).length;
    const end = data.waiting ? "Drawing the sample…" : skipped ? "That was the last card. Reload for those that you passed over." : "There is no card left.";
    this.viewer.show(this.card, `Card ${number(this.position + 1)}${skipped ? `, ${number(skipped)} passed over` : ""}`);
    this.part(".end").textContent = this.card ? "" : end;
    const first = Math.max(0, this.position - LAST_SHOWN);
    const recent = this.cards.slice(first, this.position).map((card, index) => [card, first + index, ...verdictOn(card)]);
    if (this.recent !== (this.recent = JSON.stringify(recent))) this.part(".recent").replaceChildren(...recent.reverse().map(recentChoice));
  }
}

function recentChoice([card, position, state, words]) {
  const element = button("", "revisit", { position, ...(state && { state }) });
  element.append(make("img", { src: store.photo(card, "large"), alt: "" }), make("span", { textContent: words || "Passed over" }));
  return element;
}

const store = {
  edition: -1,
  lost: false,
  findsSimilar: true,
  thirdClass: byId("find") ? "a similar class" : "the runner-up",
  keys: byId("find") ? { s: "similar" } : {},
  photo: ({ id }, size) => `photos/${size}/${id}`,
  typicalPhoto: (id) => `photos/small/${id}`,
  holds: () => false,
  isUnsaved: () => false,
  afterAction() {},

  async append(checks) {
    const { added, ...news } = await ask("checks", { choices: checks, checks: choices.log.length });
    this.extendLog(news);
    return added;
  },

  cards: (deck, filters, have, count) => ask("cards", { deck: deck.name, ...filters, have, count }),

  // Two answers may hold the same checks, and may come in either order.
  extendLog({ start, log }) {
    if (start + log.length > choices.log.length) choices.use([...choices.log.slice(0, start), ...log]);
  },

  take({ view, edition, counts, status, heldBack, problem, ...news }) {
    this.extendLog(news);
    if (view && edition > this.edition) {
      // Every card names its classes, so after a renaming they are all dealt again.
      if (data.renamed && JSON.stringify(data.renamed) !== JSON.stringify(view.renamed)) return location.reload();
      const { sets, parts, ...rest } = view;
      Object.assign(data, rest);
      this.edition = edition;
      copies.use(sets);
      for (const [id, html] of Object.entries(parts)) if (byId(id).html !== html) byId(id).innerHTML = byId(id).html = html;
      if (decks[0]?.filled) turns.take(() => (decks[0].card ? decks[0].lookAhead() : decks[0].refill().then(paint)), { background: true });
    }
    for (const [name, count] of Object.entries(counts)) {
      const tab = document.querySelector(`#tabs [data-name="${name}"]`);
      tab.lastElementChild.textContent = count ? number(count) : "";
      if (count) tab.hidden = false;
    }
    Object.assign(this, { status, heldBack, problem });
  },

  paint() {
    byId("status").textContent = this.status;
    byId("learn").hidden = !this.heldBack;
    const alert = byId("alert"), text = this.lost ? LOST : this.problem, home = enlarged.root.open ? enlarged.root : document.body;
    if (alert.textContent !== text) alert.textContent = text;
    if (alert.parentElement !== home) home.append(alert);
    byId("likeness")?.toggleAttribute("hidden", !decks.find(({ name }) => name === "find").like);
  },

  goTo({ name }) {
    for (const each of document.querySelectorAll("[data-tab]")) each.hidden = each.dataset.tab !== name;
    for (const each of byId("tabs").children) each.ariaCurrent = each.dataset.name === name;
    active = decks.find((deck) => deck.name === name);
    if (active?.single) enlarged.root.close();
    history.replaceState(null, "", `#${name}`);
  },

  actions: {
    async tab({ name }) {
      store.goTo({ name });
      await active?.refill();
      if (active) active.filled = true;
      scrollTo(0, 0);
    },
    async next() {
      // A choice brings the other tabs' choices with its answer. Passing over a card has to ask for them.
      if (active?.single && active.position + 1 >= active.cards.length) await refresh();
      await ACTIONS.next();
    },
    revisit: ({ position }) => active.point(Number(position)),
    async similar() {
      const { card } = active, find = decks.find(({ name }) => name === "find");
      if (!card) return;
      find.like = card.id;
      byId("likeness").querySelector("bdi").textContent = printable(card.path);
      await find.refill({});
      enlarged.root.close();
      store.goTo(find);
      scrollTo(0, 0);
    },
    everyImage() {
      active.like = "";
      return active.refill();
    },
    rename({ index }) {
      const { name } = data.classes[index];
      picker.open({
        prompt: `A new name for ${name}, or a class to join`,
        besides: name,
        known: (other) => `Merge into ${printable(other)}`,
        unknown: (other) => `Rename to “${other}”`,
        onPick: (other) => ask("rename", { old: name, new: other }).then(refresh),
      });
    },
    withdraw: ({ time }) => store.append([withdrawal(choices.log.find((check) => check.time === time))]).then(refresh),
    learn: () => ask("learn", { checks: choices.log.length }).then((state) => store.take(state)),
  },
};

async function refresh() {
  const before = choices.log;
  store.take(await ask("state", { checks: choices.log.length, edition: store.edition }, PATIENCE_MS));
  if (choices.log !== before) paint();
}

// This brings the refits, the other tabs' choices, and the news that the server is gone.
async function poll() {
  try {
    await refresh();
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
  }
  store.paint();
  setTimeout(poll, POLL_MS);
}

async function start() {
  store.take(data);
  decks = [...document.querySelectorAll(".deck")].map((root) => new (root.id === "queue" ? Stage : Deck)(root));
  listen();
  setTimeout(poll, POLL_MS);
  const tab = [...byId("tabs").children].find(({ dataset, hidden }) => `#${dataset.name}` === location.hash && !hidden);
  await perform("tab", { name: tab?.dataset.name ?? "queue", onCard: true });
}
