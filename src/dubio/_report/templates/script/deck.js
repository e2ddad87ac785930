// One section's cards, and which is the current one. Choosing never removes or reorders them, so no card moves under
// the person's hand. Only a change of the filters does.
const PAGE_SIZE = 24, LONGEST_ON_A_BUTTON = 30;

class Deck {
  cards = [];
  elements = [];
  left = 0; // the matching cards that are not here yet
  position = 0; // One past the last card is the end, where keys change nothing.
  like = ""; // the id of the card whose likenesses it lists

  constructor(root) {
    [this.root, this.name, this.kind, this.ticks] = [root, root.id, root.dataset.kind, "ticks" in root.dataset];
    this.part = (selector) => root.querySelector(selector);
  }

  get card() {
    return this.cards[this.position];
  }

  get element() {
    return this.elements[this.position] ?? this.part(".end");
  }

  get filters() {
    const [filter, search] = [".filter", ".search"].map((selector) => this.part(selector)?.value ?? "");
    return { filter, search, like: this.like, unreviewed: Boolean(this.part(".unreviewed")?.checked) };
  }

  async refill({ filter = "", search, unreviewed = false } = this.filters) {
    if (search !== this.filters.search) this.part(".search").value = search ?? "";
    if (this.part(".unreviewed")) this.part(".unreviewed").checked = unreviewed;
    const found = await store.cards(this, { ...this.filters, filter }, [], PAGE_SIZE);
    const values = Object.values(found.options).flat().map(([value]) => value);
    // Sure mistakes are skimmed one pair of classes at a time.
    if (this.ticks && values.length && !values.includes(filter)) return this.refill({ ...this.filters, filter: values[0] });
    this.#listFilters(found.options, filter);
    [this.cards, this.elements] = [[], []];
    this.part(".cards").replaceChildren();
    this.add(found);
    await this.moveTo(0);
  }

  async showMore(count = PAGE_SIZE) {
    this.add(await store.cards(this, this.filters, this.cards.map(({ id }) => id), count));
  }

  add({ cards, left }) {
    for (const plain of cards) {
      const card = { ...plain, kind: this.kind, tickable: this.ticks, unticked: this.kind === "grid" && plain.guess !== "yes" }, element = buildCard(card);
      element.classList.toggle("first-of-set", card.set !== this.cards.at(-1)?.set);
      this.cards.push(card);
      this.elements.push(element);
      this.part(".cards").append(element);
    }
    this.left = left;
  }

  async moveTo(position) {
    // Dropping junk may bring up more of it.
    if (position >= this.cards.length && this.kind === "junk") await this.showMore();
    while (position >= this.cards.length && this.left) await this.showMore();
    this.point(position);
  }

  point(position) {
    this.part(".current")?.classList.remove("current");
    this.position = Math.max(0, Math.min(position, this.cards.length));
    this.element.classList.add("current");
  }

  // Whether the card was found. The store says if it pays to look beyond the filters.
  async reveal(id) {
    const find = () => this.cards.findIndex((card) => card.id === id);
    if (find() < 0 && !this.ticks && store.holds(this, id)) {
      await this.refill({});
      while (find() < 0 && this.left) await this.showMore();
    }
    if (find() >= 0) this.point(find());
    return find() >= 0;
  }

  ticked() {
    return this.ticks ? this.cards.filter((card) => !card.unticked && !choices.of(card)) : [];
  }

  paint() {
    this.elements.forEach((element, index) => paintCard(element, this.cards[index]));
    Object.assign(this.part(".more"), { hidden: !this.left, textContent: `Show more (${number(this.left)} left)` });
    this.part(".end").textContent = this.left ? "" : this.cards.length ? "That is the end of this list." : "No card matches.";
    if (!this.ticks) return;
    const count = this.ticked().length, guess = this.cards[0]?.guess;
    const tag = this.cards[0]?.tag, undecided = this.cards.filter((card) => !choices.of(card)).length;
    const as = guess?.length <= LONGEST_ON_A_BUTTON ? ` as ${printable(guess)}` : "";
    let words = tag ? `${guess === "yes" ? "Add it to" : "Remove it from"} ${number(count)} ticked` : `Accept ${number(count)} ticked${as}`;
    if (this.kind === "grid") words = `Save ${number(count)} yes, ${number(undecided - count)} no`;
    Object.assign(this.part(".accept-ticked"), { disabled: !(this.kind === "grid" ? undecided : count), textContent: words });
    this.part(".asked").textContent = this.kind === "grid" && tag ? `Tick every image with ${printable(tag)}.` : "";
    this.part(".next-pair").disabled = this.part(".filter").length < 2;
  }

  #listFilters(groups, chosen) {
    const menu = this.part(".filter");
    const options = (each) => each.map(([value, title, count]) => new Option(`${printable(title)} (${number(count)})`, value));
    const listed = Object.entries(groups).map(([label, each]) => make("optgroup", { label }, ...options(each)));
    menu.replaceChildren(...(this.ticks ? [] : [new Option("All", "")]), ...listed);
    // A search may leave nothing of the class that is chosen.
    if (chosen && !this.ticks && ![...menu.options].some(({ value }) => value === chosen)) {
      menu.append(new Option(JSON.parse(chosen).slice(1).map(printable).join(" → ") + " (0)", chosen));
    }
    menu.value = chosen;
  }
}
