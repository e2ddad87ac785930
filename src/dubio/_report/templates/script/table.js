// The table that an offline page saves.
const isWithdrawal = ({ verdict }) => verdict === "withdraw";
const targetOf = ({ image, label }) => `${image} ${label}`;
const cardByImage = new Map(everyCard.toReversed().map((card) => [card.image, card]));
const cardByPath = new Map(everyCard.map((card) => [card.path, card]));

// A class that was typed here has no cell from Python. An apostrophe keeps a spreadsheet from running it.
function cellOf(label) {
  const quoted = `"${label.replace(/^(?='*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  return label && (data.classes.find(({ name }) => name === label)?.cell ?? quoted);
}

// The image may have been moved since the choice was made. A file of a set of copies is known by its path.
function cardOf({ image, path, verdict }) {
  const named = cardByPath.get(path);
  return named?.image === image ? named : verdict === "drop copy" ? undefined : cardByImage.get(image);
}

const table = {
  made: null, // the log from which the rest was worked out

  // Corrections go on from round to round, whichever cards a round has. Other pages save only their own images.
  concerns: (check) => data.rounds || cardOf(check) !== undefined,

  get unsavedIds() {
    return this.current().unsavedIds;
  },

  current() {
    if (this.made === choices.log) return this.state;
    const standing = [...choices.byImage.values()].flatMap(lastWords).filter(this.concerns);
    const trained = new Set(data.log.map(idOf)), inForceNow = new Set([...choices.byImage.values()].flat().map(idOf));
    const withdrawn = inForce(data.log).filter((check) => !inForceNow.has(idOf(check)));
    const rows = [...withdrawn.map((check) => ({ ...check, verdict: "withdraw", label: "", reason: "" })), ...standing];
    const pending = rows.filter((row) => isWithdrawal(row) || !trained.has(idOf(row)));
    const saved = new Set(store.own.saved), unsaved = pending.filter((row) => !saved.has(idOf(row)));
    // A choice that was saved and has since been cleared is still in that file.
    const listed = new Set(rows.map(idOf));
    const cleared = store.own.log.filter((check) => saved.has(idOf(check)) && !listed.has(idOf(check)) && this.concerns(check));
    this.made = choices.log;
    return (this.state = { rows, pending, unsaved: [...unsaved, ...cleared], unsavedIds: new Set([...unsaved, ...cleared].map(idOf)) });
  },

  save() {
    store.load();
    const [lines, rows] = data.sample ? sampleTable() : correctionsTable(this.current().rows);
    // The byte order mark tells a spreadsheet that this is UTF-8.
    const file = new Blob(["\ufeff", ...lines.map((cells) => `${cells.join(",")}\n`)], { type: "text/csv" });
    make("a", { href: URL.createObjectURL(file), download: byId("save").dataset.file }).click();
    const trained = new Set(data.log.map(idOf)), saved = new Set(store.own.saved);
    const ofOtherPages = store.own.log.filter((check) => saved.has(idOf(check)) && !this.concerns(check));
    store.own.saved = [...ofOtherPages, ...rows.filter((row) => isWithdrawal(row) || !trained.has(idOf(row)))].map(idOf);
    store.own.savedAt = store.own.log.at(-1)?.time ?? store.own.savedAt;
    storage.write("checks", store.own);
    store.load();
  },

  paint() {
    const { pending, unsaved } = this.current();
    const files = (checks) => new Set(checks.map((check) => (check.verdict === "drop copy" ? check.path : check.image + (isAnswer(check) ? check.label : "")))).size;
    const elsewhere = files(pending.filter((check) => !cardOf(check)));
    byId("tally").textContent = [
      `${counted(files(pending), "choice")}, ${unsaved.length ? `${number(files(unsaved))} unsaved` : "all saved"}.`,
      elsewhere ? `That includes ${counted(elsewhere, "image")} from an earlier report.` : "",
      storage.works ? "" : "This browser forgets them on reload, so save before you leave.",
    ].filter(Boolean).join(" ");
    byId("outlook").textContent = data.sample ? describeGap() : describeSkipped();
    byId("save-bar").hidden = !pending.length && !unsaved.length && !choices.history.length;
    byId("undo").disabled = !choices.history.length;
    byId("clear-all").disabled = !pending.length;
  },
};

// Of one image's checks, those that still say something. A change of mind leaves the reason why it was first shown.
function lastWords(checks) {
  const kindOf = ({ verdict, path, label }) =>
    verdict === "drop copy" || verdict === "keep" ? `${verdict} ${path}` : isAnswer({ verdict }) ? `tag ${label}` : "class";
  return [...Map.groupBy(checks, kindOf).values()].map((own) => {
    const asked = own.find(({ reason }) => reason && reason !== "bulk");
    return { ...own.at(-1), reason: own.at(-1).reason || asked?.reason || "" };
  });
}

function correctionsTable(rows) {
  const labels = (row) => (isAnswer(row) ? [cellOf(row.label), row.verdict === "present"] : [...(data.tags ? [""] : []), cellOf(row.label)]);
  const cells = (row) => [cardOf(row)?.cell ?? row.cell, ...labels(row), row.reason, row.label ? "" : row.verdict, row.time];
  return [[["path", ...(data.tags ? ["tag"] : []), "label", "reason", "verdict", "time"], ...rows.map(cells)], rows];
}

const lastOn = (image) => choices.byImage.get(image)?.at(-1);

// It ends before the first card without a choice, as leaving out hard images would make the sample too kind.
function sampleTable() {
  const { column, drawn, asked } = data.sample, checks = asked.map(lastOn).values();
  const every = drawn.map(([path, wasAsked]) => [path, wasAsked ? checks.next().value : null]);
  const gap = every.findIndex(([, check]) => check === undefined), rows = gap < 0 ? every : every.slice(0, gap);
  const lines = rows.map(([path, check], index) => [path, cellOf(check?.label ?? ""), index + 1]);
  return [[["path", "label", column], ...lines], rows.map(([, check]) => check).filter(Boolean)];
}

// A spot check that is passed over widens the intervals, as it may have been passed over for being hard.
function describeSkipped() {
  const cards = data.decks.labels ?? [], asked = (card) => !["", "bulk", undefined].includes(choices.of(card)?.reason);
  const skipped = cards.slice(0, Math.max(cards.findLastIndex(asked), 0)).filter((card) => card.mark === "spot check" && !choices.of(card));
  return skipped.length ? `You have passed over ${counted(skipped.length, "spot check")}. The ranges rest on those.` : "";
}

function describeGap() {
  const { asked } = data.sample, gap = asked.findIndex((image) => !lastOn(image));
  const waiting = gap < 0 ? 0 : asked.slice(gap).filter(lastOn).length;
  return waiting ? `Image ${number(gap + 1)} has no choice yet, and the file ends before it. That leaves out ${counted(waiting, "choice")}.` : "";
}
