// A person's choices. Each maps an image's path to its label, both as CSV cells. The empty label drops the image.
// In a sample, a digest of the image stands in for its path.
const DROP = "";

class Choices {
  #chosen = new Map();
  #saved = new Map(); // as they were in the last file that was saved
  #known = new Set(); // the rows, as "path,label", that this page has saved or saved another in place of
  #reasons = new Map(); // why each image was shown, or "bulk" if it was accepted together with others
  #trained;
  #concerns;
  history = []; // for each step, where it was taken and the choices that it replaced

  // `concerns` says whether an image belongs in this page's table.
  constructor(trained, concerns) {
    this.#trained = new Map(trained);
    this.#concerns = concerns;
    this.load();
    this.#yieldToEdits();
  }

  // Another tab may have changed them, or the page from before the last training.
  load() {
    const stored = storage.works && storage.read("choices");
    if (stored) [this.#chosen, this.#saved, this.#known] = [new Map(stored.chosen), new Map(stored.saved), new Set(stored.known)];
    if (stored) this.#reasons = new Map(stored.reasons);
  }

  get(image) {
    return this.#chosen.get(image);
  }

  reason(image) {
    return this.#reasons.get(image) ?? "";
  }

  // The images whose choices the model has not been trained with.
  pending() {
    return [...this.#chosen.keys()].filter((image) => this.#concerns(image) && this.get(image) !== this.#trained.get(image));
  }

  isUnsaved(image) {
    const trained = this.#trained.get(image);
    return (this.get(image) ?? trained) !== (this.#saved.get(image) ?? trained);
  }

  // This includes a choice that was saved and has since been cleared.
  unsaved() {
    const images = new Set([...this.#chosen.keys(), ...this.#saved.keys()]);
    return [...images].filter((image) => this.#concerns(image) && this.isUnsaved(image));
  }

  all() {
    return new Map([...this.#trained, ...this.#chosen]);
  }

  // One step of the history. A change is an image, a label and a reason. A label that is undefined clears the choice.
  set(changes, where) {
    this.load();
    const real = changes.filter(([image, label, reason = ""]) => this.get(image) !== label || this.reason(image) !== reason);
    if (!real.length) return;
    this.history.push({ where, before: real.map(([image]) => [image, this.get(image), this.reason(image)]) });
    this.#choose(real);
  }

  undo() {
    this.load();
    const step = this.history.pop();
    if (step) this.#choose(step.before);
    return step;
  }

  markSaved(isInFile) {
    const images = [...this.#chosen.keys(), ...this.#saved.keys()].filter(this.#concerns);
    for (const image of images) this.#known.add(`${image},${this.get(image)}`).add(`${image},${this.#trained.get(image)}`);
    this.#write(this.#saved, images.map((image) => [image, isInFile(image) ? this.get(image) : undefined]));
  }

  // A saved row that the model got with another label was edited in the file, and the next file must keep that edit.
  #yieldToEdits() {
    const edited = [...this.#trained].filter(([image, label]) =>
      this.#saved.has(image) && !this.isUnsaved(image) && !this.#known.has(`${image},${label}`));
    if (edited.length) for (const map of [this.#chosen, this.#saved]) this.#write(map, edited);
  }

  #choose(changes) {
    for (const [image, , reason] of changes) {
      if (reason) this.#reasons.set(image, reason);
      else this.#reasons.delete(image);
    }
    this.#write(this.#chosen, changes);
  }

  #write(map, changes) {
    for (const [image, label] of changes) {
      if (typeof label === "string") map.set(image, label);
      else map.delete(image);
    }
    storage.write("choices", { chosen: [...this.#chosen], saved: [...this.#saved], known: [...this.#known], reasons: [...this.#reasons] });
  }
}

const onPage = new Set(Object.values(data.decks).flatMap((cards) => cards.map((card) => card.cell)));
// Corrections go on from round to round, whichever cards a round has. A sample holds only its own images.
const choices = new Choices(data.earlier ?? [], (image) => !data.sample || onPage.has(image));
