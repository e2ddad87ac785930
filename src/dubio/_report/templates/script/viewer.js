// The current card, enlarged, beside typical images of the classes in question.
const viewer = {
  dialog: byId("viewer"),
  card: null,

  show(deck) {
    if (!this.dialog.open) this.dialog.showModal();
    if (this.card !== deck.card) this.fill((this.card = deck.card));
    byId("viewer-place").textContent = `${number(deck.position + 1)} of ${number(deck.matching.length)}`;
    Object.assign(byId("viewer-undo"), { hidden: !decidable, disabled: !choices.history.length });
    paintCard(this.element, this.card);
  },

  get element() {
    return byId("viewer-card").firstElementChild;
  },

  fill(card) {
    byId("viewer-card").replaceChildren(buildCard(card));
    this.dialog.querySelector(".keys .keep")?.toggleAttribute("hidden", card.given === null);
    const image = this.element.querySelector("img");
    // Only this machine's files, never a network share. One that is gone or unreadable leaves the embedded picture.
    if (/^file:\/\/\/[^/\\\s]/.test(card.file) && location.protocol === "file:") {
      const original = make("img", { src: card.file, alt: "" });
      original.onload = () => image.replaceWith(original);
    }
    const roles = new Map();
    for (const [index, role] of [[card.given, "labelled"], [card.guess, "the model's guess"], [card.runnerUp, "the runner-up"]]) {
      if (index !== null) roles.set(index, [...(roles.get(index) ?? []), role]);
    }
    byId("viewer-classes").replaceChildren(...[...roles].flatMap(([index, each]) => typicalImages(index, each.join(", and "))));
    const why = byId(`why-${data.decks.mistakes?.indexOf(card)}`);
    if (why) byId("viewer-classes").prepend(why.content.cloneNode(true));
  },
};

function typicalImages(index, role) {
  const { name, typical } = data.classes[index];
  const choose = make("button", { textContent: "Choose", hidden: !decidable, ariaLabel: `Choose ${name}` });
  Object.assign(choose.dataset, { action: "pick", class: index });
  const title = make("span", {}, make("bdi", { textContent: name }), " ", make("span", { className: "quiet small", textContent: role }));
  const images = typical.map((picture) => make("img", { src: embedded(picture), alt: `A typical ${name}` }));
  const none = make("p", { className: "quiet small", textContent: "This page holds no typical image of it." });
  return [make("h3", {}, title, choose), make("div", { className: "typical" }, ...(images.length ? images : [none]))];
}
