// The list of classes to choose from. Typing only narrows it: a choice takes Enter or a click.
const MOST_LISTED = 100;
const picker = {
  dialog: byId("picker"),
  input: byId("picker").querySelector("input"),
  options: [],
  position: -1,

  // `known` and `unknown` give an option's words. Without `unknown`, only a listed class can be chosen.
  open(request) {
    this.request = { known: printable, ...request };
    this.input.value = "";
    this.input.placeholder = request.prompt;
    this.narrow();
    this.dialog.showModal();
    this.input.focus();
  },

  get highlighted() {
    return this.options[this.position]?.dataset.name;
  },

  narrow() {
    const { known, unknown, besides } = this.request, text = this.input.value.trim(), typed = folded(text);
    const names = new Set([...data.classes.map(({ name }) => name), ...[...choices.byImage.values()].flat().map(({ verdict, label }) => verdict === "label" && !data.tags && label)]);
    const rank = (name) => [name === text, folded(name) === typed, folded(name).startsWith(typed), folded(name).includes(typed)].indexOf(true);
    const ranked = [...names].filter((name) => name && name !== besides && rank(name) >= 0).sort((a, b) => rank(a) - rank(b));
    const isNew = unknown && text && text !== besides && !ranked.some((name) => rank(name) < 2);
    const listed = ranked.slice(0, MOST_LISTED).map((name) => [name, known(name)]);
    if (isNew) listed.splice(besides ? 0 : listed.length, 0, [text, unknown(text)]);
    this.options = listed.map(([name, words], index) =>
      Object.assign(button(words, "pick", { name }), { id: `class-${index}`, role: "option", tabIndex: -1 }));
    const rest = ranked.length - MOST_LISTED;
    const note = rest > 0 ? `Type to find the other ${number(rest)}.` : ranked.length || besides ? "" : "No class matches.";
    byId("picker-classes").replaceChildren(...this.options, make("p", { className: "quiet small", textContent: note }));
    // A slip of the fingers must not make a class, so a new one has to be chosen with an arrow key or a click.
    this.highlight(typed && (ranked.length || besides) ? 0 : -1);
  },

  highlight(position) {
    this.position = Math.max(-1, Math.min(position, this.options.length - 1));
    this.options.forEach((option, index) => (option.ariaSelected = index === this.position));
    this.input.setAttribute("aria-activedescendant", this.options[this.position]?.id ?? "");
    this.options[this.position]?.scrollIntoView({ block: "nearest" });
  },
};
