// A card's element, in a deck or enlarged.
const CHOICES = ["keep", "accept", "yes", "relabel", "noClass", "drop"];

// The check that an action makes, or nothing if this card does not offer it.
function checkFor(card, action) {
  const labelled = (label) => (label ? { verdict: "label", label } : undefined);
  if (card.kind === "view") return undefined;
  if (card.tag && action !== "drop") {
    const said = { yes: "yes", noClass: "no", accept: card.guess, keep: card.given }[action];
    return said ? answer(card, said === "yes") : undefined;
  }
  if (action === "yes" || (data.tags && action === "noClass" && card.kind !== "sample")) return undefined;
  if (hasSwitches(card) && action === "keep") return undefined;
  if (action === "accept") return labelled(hasSwitches(card) ? switchedOn(card) : card.guess);
  if (action === "keep") return isFinding(card) ? { verdict: "keep" } : labelled(card.given);
  if (action === "noClass" || card.kind === "sample") return data.classes.length ? { verdict: "no class" } : undefined;
  return copies.dropping(card, card.kind === "copies" || card.kind === "conflicts");
}

function offers(card, action) {
  if (action === "relabel") return data.tags ? hasSwitches(card) : card.kind !== "view" && data.classes.length > 0;
  return !(action === "drop" && card.kind === "sample") && checkFor(card, action) !== undefined;
}

function buildCard(card, size = "small") {
  const element = byId("card").content.firstElementChild.cloneNode(true);
  const part = (selector) => element.querySelector(selector);
  const address = store.photo(card, size);
  if (address) part("img").src = address;
  else part("img").hidden = true;
  for (const name of ["given", "guess"]) {
    if (card[name]) part(`.${name} dd`).textContent = printable(card[name]);
    else part(`.${name}`).remove();
  }
  if (card.kind === "view") part(".guess dt")?.replaceChildren("Answered");
  for (const action of CHOICES) if (!offers(card, action)) part(`[data-action="${action}"]`).remove();
  if (card.kind === "view") for (const selector of [".actions", ".banner"]) part(selector).remove();
  if (data.tags) buildTagCard(part, card);
  if (card.mark !== "spot check") part(".spot-check").remove();
  if (!store.findsSimilar || card.kind === "sample") part('[data-action="similar"]').remove();
  if (!card.tickable) part(".tick").remove();
  part(".path bdi").append(...printable(card.path).split(/(?<=[/\\])/).flatMap((piece) => [piece, make("wbr")]));
  paintCard(element, card);
  return element;
}

// The card's colour, and the words on its banner.
function verdictOn(card) {
  const check = card.kind === "view" ? undefined : choices.of(card);
  if (!check) return ["", ""];
  if (isDrop(check)) return ["drop", "Dropped"];
  if (check.verdict === "no class") return ["noClass", data.tags ? "Cannot tell" : "No class"];
  if (isAnswer(check)) {
    const said = check.verdict === "present" ? "yes" : "no";
    return [said === card.given ? "keep" : "relabel", `${printable(card.tag)}: ${said}${check.reason === "bulk" ? ", in bulk" : ""}`];
  }
  if (data.tags && check.verdict === "label") return ["relabel", spokenTags(check.label)];
  if (check.verdict === "keep") return ["keep", card.kind === "any" ? "Kept as no junk" : "Kept"];
  if (check.label === card.given) return ["keep", isFinding(card) ? "Label confirmed" : "Kept"];
  return ["relabel", `${card.given ? "Now " : ""}${printable(check.label)}${check.reason === "bulk" ? ", in bulk" : ""}`];
}

function paintCard(element, card) {
  const status = card.ok && card.note ? `, marked ${statusOf(card)}` : "";
  element.querySelector(".note").textContent = [printable(card.note) + status, card.size.replaceAll(" ", "\u00a0")].filter(Boolean).join(" · ");
  if (card.kind === "view") return;
  const [state, words] = verdictOn(card);
  if (state) element.dataset.state = state;
  else delete element.dataset.state;
  element.querySelector(".verdict").textContent = words;
  element.querySelector(".unsaved").hidden = !(state && store.isUnsaved(choices.of(card)));
  let pressed = state === "relabel" && choices.of(card).label === card.guess ? "accept" : state;
  if (data.tags && state) pressed = { present: "yes", absent: "noClass", label: "accept" }[choices.of(card).verdict] ?? state;
  if (hasSwitches(card)) paintSwitches(element.querySelector(".switches"), card);
  for (const each of element.querySelectorAll(".actions button")) each.ariaPressed = each.dataset.action === pressed;
  if (card.tickable) element.querySelector(".tick").ariaChecked = !card.unticked;
}

function statusOf(card) {
  return card.mark || (card.ok[byId("error-rate").selectedIndex] ? "ok" : "unsure");
}
