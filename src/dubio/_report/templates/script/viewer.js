// A card at full size, beside its copies or typical images of the classes in question.
const MOST_TWINS = 3;

class Viewer {
  card = null;

  constructor(root) {
    this.root = root;
    this.part = (selector) => root.querySelector(selector);
  }

  get element() {
    return this.part(".card");
  }

  show(card, place) {
    if (this.card !== card) this.#fill((this.card = card));
    this.part(".place").textContent = place;
    Object.assign(this.part('[data-action="undo"]'), { hidden: card?.kind === "view", disabled: !choices.history.length });
    if (card) paintCard(this.element, card);
  }

  #fill(card) {
    this.part(".enlarged").replaceChildren(...(card ? [buildCard({ ...card, tickable: false }, "large")] : []));
    this.part("aside").replaceChildren(...(card ? beside(card) : []));
    // On a phone the classes are under the photo, and the next photo would be off the screen.
    this.root.scrollTop = this.part("aside").scrollTop = 0;
    const image = card && this.element.querySelector("img");
    // A tiny image is harder to make out when it fills the screen.
    if (image) image.onload = () => image.style.setProperty("--side", `${Math.max(image.naturalWidth, image.naturalHeight)}px`);
    // Only files that are reached from the page's own folder. One that is gone or unreadable leaves the embedded picture.
    if (card?.file?.startsWith("./") && location.protocol === "file:") {
      const original = make("img", { src: card.file, alt: "" });
      original.onload = () => image.replaceWith(original);
    }
  }
}

function beside(card) {
  const twins = isFinding(card) || card.kind === "conflicts" ? copies.others(card) : [];
  if (twins.length) return twins.slice(0, MOST_TWINS).map(twinOf);
  const roles = new Map();
  const ofClasses = [[card.given, "labelled"], [card.guess, "the model's guess"], [card.runnerUp, store.thirdClass]];
  for (const [name, role] of data.tags ? (card.tag ? [card.tag] : tagsIn(card.guess)).map((tag) => [tag, "in typical images"]) : ofClasses) {
    if (name) roles.set(name, [...(roles.get(name) ?? []), role]);
  }
  const why = byId(`why-${card.kind === "view" ? card.index : ""}`)?.content.cloneNode(true);
  return [why ?? "", ...[...roles].flatMap(([name, each]) => typicalImages(card, name, each.join(", and ")))];
}

function twinOf(twin) {
  const size = twin.size || active.cards.find(({ id }) => id === twin.id)?.size;
  const facts = ["Its copy", size, twin.given && `labelled ${printable(twin.given)}`, isDrop(choices.of(twin)) && "dropped"];
  const caption = [make("b", { textContent: facts.filter(Boolean).join(" · ") }), make("bdi", { className: "path", textContent: printable(twin.path) })];
  return make("figure", { className: "twin" }, make("img", { src: store.photo(twin, "large"), alt: "" }), make("figcaption", {}, ...caption));
}

function typicalImages(card, name, role) {
  const choose = Object.assign(button("Choose", "pick", { name }), { hidden: card.kind === "view" || Boolean(data.tags), ariaLabel: `Choose ${name}` });
  const title = make("span", {}, make("bdi", { textContent: printable(name) }), " ", make("span", { className: "quiet small", textContent: role }));
  const typical = data.classes.find((each) => each.name === name)?.typical ?? [];
  const images = typical.map((each) => make("img", { src: store.typicalPhoto(each), alt: `A typical ${name}` }));
  const none = make("p", { className: "quiet small", textContent: "There is no typical image of it here." });
  return [make("h3", {}, title, choose), make("div", { className: "typical" }, ...(images.length ? images : [none]))];
}
