// The list of classes to relabel an image with. Typing only narrows it: a choice takes Enter or a click.
const MOST_LISTED = 100;
const picker = {
  dialog: byId("picker"),
  input: byId("picker").querySelector("input"),
  listed: [], // class numbers
  position: -1,

  open() {
    this.input.value = "";
    this.narrow();
    this.dialog.showModal();
    this.input.focus();
  },

  get highlighted() {
    return this.listed[this.position];
  },

  narrow() {
    const typed = this.input.value.trim().normalize().toLowerCase();
    const rank = (name) => [name === typed, name.startsWith(typed), name.includes(typed)].indexOf(true);
    const ranked = data.classes.map((each, index) => [rank(each.name.toLowerCase()), index]).filter(([each]) => each >= 0);
    this.listed = ranked.sort((a, b) => a[0] - b[0]).slice(0, MOST_LISTED).map(([, index]) => index);
    const options = this.listed.map((index) => {
      const option = make("button", { id: `class-${index}`, role: "option", tabIndex: -1, textContent: data.classes[index].name });
      Object.assign(option.dataset, { action: "pick", class: index });
      return option;
    });
    const rest = ranked.length - options.length;
    const note = rest ? `Type to find the other ${number(rest)}.` : options.length ? "" : "No class matches.";
    byId("picker-classes").replaceChildren(...options, make("p", { className: "quiet small", textContent: note }));
    this.highlight(typed ? 0 : -1);
  },

  highlight(position) {
    this.position = Math.max(-1, Math.min(position, this.listed.length - 1));
    const options = [...this.dialog.querySelectorAll('[role="option"]')];
    options.forEach((option, index) => (option.ariaSelected = index === this.position));
    this.input.setAttribute("aria-activedescendant", options[this.position]?.id ?? "");
    options[this.position]?.scrollIntoView({ block: "nearest" });
  },
};
