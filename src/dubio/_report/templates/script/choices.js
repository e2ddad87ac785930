// A person's choices, as a log of checks that only grows. A check is known by its image and its time.
const idOf = ({ image, time }) => `${image} ${time}`;
const withdrawal = ({ image, time }) => ({ verdict: "withdraw", image, label: time });
const isDrop = (check) => check?.verdict === "drop" || check?.verdict === "drop copy";
const isFinding = (card) => card.kind === "junk" || card.kind === "copies";

// As `in_force` in checks.py.
function inForce(log) {
  const withdrawn = new Set(), kept = new Set(), standing = [];
  for (const check of log.toReversed()) {
    if (check.verdict === "forget") break;
    if (withdrawn.has(idOf(check))) continue;
    if (check.verdict === "withdraw") withdrawn.add(`${check.image} ${check.label}`);
    else if (!(isDrop(check) && kept.has(check.verdict === "drop" ? check.image : `${check.image} ${check.path}`))) standing.push(check);
    if (check.verdict === "keep") kept.add(check.image).add(`${check.image} ${check.path}`);
  }
  return standing.reverse();
}

const choices = {
  log: [],
  byImage: new Map(), // the checks in force
  history: [], // for each step, where it was taken and the checks that it added

  use(log) {
    this.log = log;
    this.byImage = Map.groupBy(inForce(log), (check) => check.image);
  },

  // Keeping a finding says nothing of the label, and a label that was accepted in bulk is no look at the image.
  about(card) {
    return (this.byImage.get(card.image) ?? []).filter(({ verdict, path, reason, label }) => {
      if (isAnswer({ verdict }) ? label !== card.tag : card.tag && verdict !== "drop") return false;
      if (isAnswer({ verdict })) label = verdict === "present" ? "yes" : "no";
      if (verdict === "drop copy" || (verdict === "keep" && card.kind === "copies")) return path === card.path;
      if (verdict === "keep") return card.kind === "junk" || card.kind === "any";
      return reason !== "bulk" || !(isFinding(card) || card.mark === "spot check" || (card.reason && label === card.given));
    });
  },

  // The check that the card shows.
  of(card) {
    const checks = this.about(card), own = checks.findLast(({ path }) => path === card.path);
    if (own?.verdict === "drop copy") return own;
    return (card.kind === "any" && checks.findLast(({ verdict }) => verdict !== "keep")) || checks.at(-1);
  },

  // Clearing a finding leaves a fix of its label, unless that is all there is.
  toClear(card) {
    const checks = this.about(card), own = checks.filter((check) => isDrop(check) || check.verdict === "keep");
    return isFinding(card) && own.length ? own : checks;
  },

  // One step of the history. It counts only once the store has it.
  async make(checks, where) {
    if (checks.length) this.history.push({ where, added: await store.append(checks) });
  },

  async undo() {
    const step = this.history.at(-1);
    if (step) await store.append(step.added.map(withdrawal));
    return this.history.pop();
  },
};

// The audit's sets of copies. Each begins with the one to keep.
const copies = {
  sets: [],
  byCard: new Map(),

  use(sets) {
    this.sets = sets.map((cards) => cards.map((card) => ({ ...card, kind: "copies" })));
    this.byCard = new Map(this.sets.flatMap((cards) => cards.map((card) => [card.id, cards])));
  },

  others(card) {
    return (this.byCard.get(card.id) ?? []).filter(({ id }) => id !== card.id);
  },

  // Among copies, Drop means that one file, as long as an identical one stays.
  dropping(card, among) {
    const stays = among && this.others(card).some((other) => other.image === card.image && !isDrop(choices.of(other)));
    return { verdict: stays ? "drop copy" : "drop" };
  },

  allGone(card) {
    return this.byCard.get(card.id)?.every((each) => isDrop(choices.of(each)));
  },

  // A set whose labels differ needs a person, and so does not go at once.
  needless() {
    return this.sets.flatMap(([kept, ...others]) => {
      const agree = others.every((card) => !card.given || card.given === kept.given);
      return agree && !isDrop(choices.of(kept)) ? others.filter((card) => !choices.of(card)).map((card) => [card, kept]) : [];
    });
  },
};
