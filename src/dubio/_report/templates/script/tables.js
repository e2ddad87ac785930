// The table that the page saves.
function correctionsTable() {
  return [["path", "label", "reason"], ...[...choices.all()].map(([image, label]) => [image, label, choices.reason(image)])];
}

// It ends before the first card without a choice, as leaving out hard images would make the sample too kind.
function sampleTable() {
  const { column, drawn, asked } = data.sample, labels = asked.map((image) => choices.get(image)).values();
  const rows = drawn.map(([path, wasAsked], index) => [path, wasAsked ? labels.next().value : "", index + 1]);
  const gap = rows.findIndex(([, label]) => label === undefined);
  return [["path", "label", column], ...rows.slice(0, gap < 0 ? rows.length : gap)];
}

// The images whose choices a table holds.
function imagesIn(table) {
  const rows = table.slice(1);
  if (!data.sample) return rows.map(([image]) => image);
  return data.sample.asked.slice(0, rows.filter((_, index) => data.sample.drawn[index][1]).length);
}

const currentTable = data.sample ? sampleTable : correctionsTable;

function saveTable() {
  choices.load();
  const table = currentTable(), images = new Set(imagesIn(table));
  // The byte order mark tells a spreadsheet that this is UTF-8.
  const file = new Blob(["\ufeff", ...table.map((row) => `${row.join(",")}\n`)], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: byId("save").dataset.file }).click();
  choices.markSaved((image) => images.has(image));
}

// A spot check that is passed over widens the intervals, as it may have been passed over for being hard.
function describeSkipped(cards) {
  const last = cards.findLastIndex((card) => choices.get(card.cell) !== undefined && choices.reason(card.cell) !== "bulk");
  const skipped = cards.slice(0, Math.max(last, 0)).filter((card) => card.mark === "spot check" && choices.get(card.cell) === undefined);
  return skipped.length ? `${counted(skipped.length, "spot check")} above ${skipped.length === 1 ? "has" : "have"} no choice yet. The intervals rest on them.` : "";
}

function describeGap(cards) {
  const gap = cards.findIndex((card) => choices.get(card.cell) === undefined);
  const waiting = gap < 0 ? 0 : cards.slice(gap).filter((card) => choices.get(card.cell) !== undefined).length;
  return waiting ? `Image ${number(gap + 1)} has no choice yet, and the file ends before it. That leaves out ${counted(waiting, "choice")}.` : "";
}
