// The audit's sets of copies. A set whose labels differ needs a person, and so does not go at once.
ACTIONS.dropCopies = () => {
  active = decks.find((deck) => deck.name === "copies");
  const sets = Map.groupBy(active.cards, (card) => card.set).values();
  const extra = [...sets].flatMap(([kept, ...others]) => {
    const agree = others.every((card) => card.given === null || card.given === kept.given);
    return agree && choices.get(kept.cell) !== DROP ? others.filter((card) => choices.get(card.cell) === undefined) : [];
  });
  decide(extra, () => DROP);
};
ELSEWHERE.add("dropCopies");

// The audit of a folder without labels can only drop images.
if (!data.classes.length) {
  document.body.classList.add("no-classes");
  ACTIONS.relabel = ACTIONS.stay;
}
