// One section's cards: which of them are shown, and which is the current one.
const PAGE_SIZE = 24, MOST_PAIRS = 200;
const pairOf = (card) => `${card.given},${card.guess}`;
const classOf = (card) => `${card.given ?? card.guess}`;

class Deck {
  // Choosing leaves these alone, so that no card moves under the pointer. Only a change of the filters does not.
  matching = [];
  elements = []; // of the first matching cards
  position = 0; // among the matching cards. One past the last is the end, where keys change nothing.

  constructor(name, cards, place = {}) {
    [this.name, this.cards, this.root] = [name, cards, byId(name)];
    this.part = (selector) => this.root.querySelector(selector);
    this.#listFilters();
    this.part(".keys .keep")?.toggleAttribute("hidden", cards.every((card) => card.given === null));
    this.#setFilters(place);
    const position = this.matching.findIndex((card) => cards.indexOf(card) >= (place.card ?? 0));
    this.showUpTo(place.shown ?? 0);
    this.moveTo(position < 0 ? this.matching.length : position);
  }

  get card() {
    return this.matching[this.position];
  }

  get element() {
    return this.elements[this.position] ?? this.part(".end");
  }

  get filters() {
    return { filter: this.part(".filter").value, search: this.part(".search").value, unreviewed: this.part(".unreviewed").checked };
  }

  // What a reload needs to come back here.
  get place() {
    return { ...this.filters, shown: this.elements.length, card: this.card ? this.cards.indexOf(this.card) : this.cards.length };
  }

  applyFilters() {
    const { filter, search, unreviewed } = this.filters, wanted = search.trim().normalize().toLowerCase();
    this.matching = this.cards.filter((card) =>
      (!filter || filter === classOf(card) || filter === pairOf(card)) &&
      card.path.normalize().toLowerCase().includes(wanted) &&
      !(unreviewed && choices.get(card.cell) !== undefined));
    this.elements = [];
    this.part(".cards").replaceChildren();
    this.moveTo(0);
  }

  moveTo(position) {
    this.part(".current")?.classList.remove("current");
    this.position = Math.max(0, Math.min(position, this.matching.length));
    this.showUpTo(PAGE_SIZE * (1 + Math.floor(this.position / PAGE_SIZE)));
    this.element.classList.add("current");
  }

  reveal(card) {
    if (!this.matching.includes(card)) this.#setFilters({});
    this.moveTo(this.matching.indexOf(card));
  }

  showUpTo(count) {
    for (const card of this.matching.slice(this.elements.length, count)) {
      const element = buildCard(card);
      element.classList.toggle("first-of-set", card.set !== this.matching[this.elements.length - 1]?.set);
      this.elements.push(element);
      this.part(".cards").append(element);
    }
  }

  // A whole unfiltered list is never accepted at once, nor is a card that is not on the page or that has a choice.
  acceptable() {
    const { filter, search } = this.filters, shown = decidable && (filter || search.trim()) ? this.elements.length : 0;
    // Of the training labels, only flagged ones are: the model does not believe its guess for the others.
    const believed = (card) => card.guess !== null && (this.name !== "labels" || card.mark === "flagged");
    return this.matching.slice(0, shown).filter((card) => believed(card) && choices.get(card.cell) === undefined);
  }

  paint() {
    this.elements.forEach((element, index) => paintCard(element, this.matching[index]));
    const left = this.matching.length - this.elements.length, acceptable = this.acceptable().length;
    const reviewed = this.cards.filter((card) => choices.get(card.cell) !== undefined).length;
    Object.assign(this.part(".more"), { hidden: !left, textContent: `Show more (${number(left)} left)` });
    Object.assign(this.part(".accept-all"), { hidden: !acceptable, textContent: `Accept all shown (${number(acceptable)})` });
    Object.assign(this.part("progress"), { max: this.cards.length, value: reviewed });
    this.part(".progress span").textContent = `${number(reviewed)} of ${number(this.cards.length)} reviewed`;
    this.part(".end").textContent = left ? "" : this.matching.length ? "That is the end of this list." : "No card matches.";
    this.part(".outlook").textContent = { labels: describeSkipped, sample: describeGap }[this.name]?.(this.cards) ?? "";
  }

  #setFilters({ filter = "", search = "", unreviewed = false }) {
    [this.part(".filter").value, this.part(".search").value, this.part(".unreviewed").checked] = [filter, search, unreviewed];
    this.applyFilters();
  }

  #listFilters() {
    const options = (cards, keyOf) => {
      const counts = new Map();
      for (const key of cards.map(keyOf)) counts.set(key, 1 + (counts.get(key) ?? 0));
      const title = (key) => key.split(",").map((index) => data.classes[index].name).join(" → ");
      return [...counts].sort((a, b) => b[1] - a[1]).map(([key, count]) => new Option(`${title(key)} (${number(count)})`, key));
    };
    const mixedUp = this.cards.filter((card) => card.given !== null && card.guess !== null && card.given !== card.guess);
    const groups = {
      [this.cards[0].given === null ? "Looks like" : "Labelled"]: options(this.cards, classOf).sort((a, b) => a.value - b.value),
      "Labelled → looks like": options(mixedUp, pairOf).slice(0, MOST_PAIRS),
    };
    for (const [label, each] of Object.entries(groups)) if (each.length) this.part(".filter").append(make("optgroup", { label }, ...each));
  }
}
