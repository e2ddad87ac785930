// The page's data, and what the browser keeps for it.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const decidable = byId("save") !== null;

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const embedded = (picture) => `data:image/jpeg;base64,${picture}`;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// A browser may refuse storage, and the page then works from memory.
const storage = {
  works: true,
  read(name) {
    try {
      return JSON.parse(localStorage.getItem(`dubio-${name}-${data.key}`));
    } catch {
      this.works = false;
      return null;
    }
  },
  write(name, value) {
    try {
      localStorage.setItem(`dubio-${name}-${data.key}`, JSON.stringify(value));
    } catch {
      this.works = false;
    }
  },
};
