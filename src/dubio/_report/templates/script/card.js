// A card's element, in a deck or enlarged.
const classOfCell = new Map(data.classes.map((each) => [each.cell, each]));

// The label that an action gives, or undefined if this card does not offer it.
function labelFor(card, action) {
  return action === "drop" ? DROP : data.classes[{ accept: card.guess, keep: card.given }[action]]?.cell;
}

function buildCard(card) {
  const element = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => element.querySelector(selector);
  if (card.picture) part("img").src = embedded(card.picture);
  else part("img").hidden = true;
  for (const [name, action] of [["given", "keep"], ["guess", "accept"]]) {
    if (card[name] !== null) part(`.${name} dd`).textContent = data.classes[card[name]].name;
    else for (const unused of element.querySelectorAll(`.${name}, [data-action="${action}"]`)) unused.remove();
  }
  if (card.mark !== "spot check") part(".spot-check").remove();
  part(".path bdi").append(...card.path.split(/(?<=[/\\])/).flatMap((piece) => [piece, make("wbr")]));
  paintCard(element, card);
  return element;
}

function paintCard(element, card) {
  element.querySelector(".note").textContent = card.note + (data.thresholds && card.note ? `, marked ${statusOf(card)}` : "");
  if (!decidable) return;
  const choice = choices.get(card.cell);
  const state = choice === undefined ? "" : choice === DROP ? "drop" : choice === labelFor(card, "keep") ? "keep" : "relabel";
  if (state) element.dataset.state = state;
  else delete element.dataset.state;
  const name = classOfCell.get(choice)?.name ?? choice;
  const verdicts = { keep: "Kept", drop: data.sample ? "No class" : "Dropped", relabel: card.given === null ? name : `Now ${name}` };
  element.querySelector(".verdict").textContent = verdicts[state] ?? "";
  element.querySelector(".unsaved").hidden = !choices.isUnsaved(card.cell);
  const pressed = state && (["keep", "accept", "drop"].find((action) => labelFor(card, action) === choice) ?? "relabel");
  for (const button of element.querySelectorAll(".actions button")) button.ariaPressed = button.dataset.action === pressed;
}

function statusOf(card) {
  return card.mark || (card.score >= (data.thresholds[byId("error-rate").selectedIndex] ?? Infinity) ? "ok" : "unsure");
}
