// The page's data, and small helpers. `offline.js` or `live.js` gives the other parts their `store`.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const folded = (text) => text.trim().normalize().toLowerCase();
// Control characters are spelt out, so that a name cannot reorder the text around it.
const printable = (text) => text.replace(/[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
  (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function button(text, action, details = {}) {
  const element = make("button", { textContent: text });
  Object.assign(element.dataset, { action, ...details });
  return element;
}

// A dialog covers everything outside it, so the notice goes into the one that is open.
function say(text) {
  (document.querySelector("#viewer[open]") ?? document.body).append(byId("notice"));
  byId("notice").textContent = text;
}
