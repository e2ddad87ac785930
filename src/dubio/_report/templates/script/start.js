// Wiring the page up, and returning to where the person was.
document.onkeydown = onKey;
document.onclick = onClick;
document.addEventListener("focusin", ({ target }) => performing || follow(target));
// A phone's back gesture closes a dialog too.
viewer.dialog.oncancel = () => perform("close");
picker.input.oninput = () => picker.narrow();
for (const { part } of decks) part(".filter").onchange = part(".unreviewed").onchange = part(".search").oninput = onFilter;
window.onpagehide = remember;
window.onstorage = ({ key }) => {
  if (!key?.startsWith("dubio-choices-")) return;
  choices.load();
  paint();
};
window.onbeforeunload = (event) => {
  if (!storage.works && choices.unsaved().length) event.preventDefault();
};

byId("contents").append(...[...document.querySelectorAll("main > section:not(.panel) > h2")].map(linkTo));
if (byId("error-rate")) {
  byId("error-rate").onchange = showRate;
  for (const option of byId("error-rate").options) if (option.value === place.rate) option.selected = true;
  showRate();
}
paint();
history.scrollRestoration = "manual";
scrollTo(0, place.scroll ?? 0);
if (place.focused) perform(place.enlarged ? "open" : "stay", { onCard: true });
