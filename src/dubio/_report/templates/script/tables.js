// The table that the page saves.
function correctionsTable() {
  return [["path", "label"], ...choices.all()];
}

// It ends before the first card without a choice, as leaving out hard images would make the sample too kind.
function sampleTable() {
  const { column, drawn } = data.sample;
  const gap = drawn.findIndex(([image, asked]) => asked && choices.get(image) === undefined);
  const rows = drawn.slice(0, gap < 0 ? drawn.length : gap);
  return [["path", "label", column], ...rows.map(([image, asked], index) => [image, asked ? choices.get(image) : "", index + 1])];
}

const currentTable = data.sample ? sampleTable : correctionsTable;

function saveTable() {
  choices.load();
  const table = currentTable(), images = new Set(table.slice(1).map(([image]) => image));
  // The byte order mark tells a spreadsheet that this is UTF-8.
  const file = new Blob(["\ufeff", ...table.map((row) => `${row.join(",")}\n`)], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: byId("save").dataset.file }).click();
  choices.markSaved((image) => images.has(image));
}

function describeGap(cards) {
  const gap = cards.findIndex((card) => choices.get(card.cell) === undefined);
  const waiting = gap < 0 ? 0 : cards.slice(gap).filter((card) => choices.get(card.cell) !== undefined).length;
  return waiting ? `Image ${number(gap + 1)} has no choice yet, and the file ends before it. That leaves out ${counted(waiting, "choice")}.` : "";
}
