// With several tags for an image, a card either asks about one tag, or has all the image's tags to switch on and off.
const NO_TAGS = "none", MOST_NUMBERED = 9, MOST_ALWAYS_LISTED = 20;
const isAnswer = (check) => check.verdict === "present" || check.verdict === "absent";
const answer = (card, there) => ({ verdict: there ? "present" : "absent", label: card.tag });
const hasSwitches = (card) => Boolean(data.tags) && !card.tag && ["labels", "sample", "any"].includes(card.kind);

// As in _tag_sets.py.
const tagsIn = (label) => (label.match(/(?:\\.|[^|])+/g) ?? []).map((tag) => tag.replace(/\\([\\|])/g, "$1")).filter((tag) => tag !== NO_TAGS);
const labelOf = (tags) => [...tags].sort().map((tag) => tag.replace(/[\\|]/g, "\\$&")).join("|") || NO_TAGS;
const spokenTags = (label) => tagsIn(label).map(printable).join(", ") || "No tag";

// Whether each listed tag is on. Switching saves nothing, so a half-made list is never taken for a check.
function switchesOf(card) {
  if (!card.switches) {
    const on = new Set(tagsIn((card.kind !== "any" && choices.of(card)?.label) || card.guess || choices.of(card)?.label || card.given));
    const every = data.classes.length <= MOST_ALWAYS_LISTED ? data.classes.map(({ name }) => name) : [];
    card.switches = new Map([...on, ...tagsIn(card.guess), ...tagsIn(card.runnerUp), ...every].map((tag) => [tag, on.has(tag)]));
  }
  return card.switches;
}

const switchedOn = (card) => labelOf([...switchesOf(card)].filter(([, on]) => on).map(([tag]) => tag));

function switchTag(card, tag) {
  if (card && hasSwitches(card) && tag !== undefined) switchesOf(card).set(tag, !switchesOf(card).get(tag));
}

function paintSwitches(root, card) {
  [...switchesOf(card)].forEach(([name, on], index) => {
    if (!root.children[index]) {
      root.append(button(printable(name), "switchTag", { name, repeats: "" }));
      if (index < MOST_NUMBERED) root.lastChild.prepend(make("kbd", { textContent: index + 1 }));
    }
    root.children[index].ariaPressed = on;
  });
}

function buildTagCard(part, card) {
  const rename = (action, words) => part(`[data-action="${action}"]`)?.lastChild.replaceWith(words);
  if (card.tag) {
    part(".facts").prepend(make("p", { className: "question" }, "Is there ", make("b", { textContent: printable(card.tag) }), "?"));
    for (const action of ["accept", "keep"]) part(`[data-action="${action}"]`)?.remove();
    return rename("noClass", "No");
  }
  if (card.given) part(".given dd").textContent = spokenTags(card.given);
  if (!hasSwitches(card)) return;
  part(".guess")?.remove();
  part("dl").after(make("div", { className: "switches" }));
  Object.entries({ accept: "Save tags", relabel: "Other tag", noClass: "Cannot tell" }).forEach(([action, words]) => rename(action, words));
}
