// How many wrong labels are expected to remain, in the light of the choices so far.
const CARDS_AHEAD = 20, FEW_AHEAD = 2, NEWTON_STEPS = 40;
const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const sum = (values) => values.reduce((total, value) => total + value, 0);

// The noise model's correction by checks: a logistic regression that adds shift + slope·x to the log-odds x.
function fitCorrection(outcomes, [shiftDeviation, slopeDeviation]) {
  let shift = 0, slope = 0;
  for (let step = 0; step < NEWTON_STEPS; step++) {
    let a = shiftDeviation ** -2, b = 0, c = slopeDeviation ** -2, byShift = -a * shift, bySlope = -c * slope;
    for (const [x, wrong] of outcomes) {
      const chance = sigmoid(x + shift + slope * x), weight = chance * (1 - chance);
      [byShift, bySlope] = [byShift + wrong - chance, bySlope + (wrong - chance) * x];
      [a, b, c] = [a + weight, b + weight * x, c + weight * x * x];
    }
    const toShift = (c * byShift - b * bySlope) / (a * c - b * b), toSlope = (a * bySlope - b * byShift) / (a * c - b * b);
    // A full step overshoots where a sure score proves wrong, so none moves a log-odds by more than 1.
    const scale = 1 / Math.max(1, ...outcomes.map(([x]) => Math.abs(toShift + toSlope * x)));
    [shift, slope] = [shift + scale * toShift, slope + scale * toSlope];
  }
  return (x) => sigmoid(x + shift + slope * x);
}

function describeRemaining(cards) {
  const { cards: logOdds, others, deviations } = data.remaining, outcomes = [], open = [];
  cards.forEach((card, index) => {
    const choice = choices.get(card.cell);
    if (choice === undefined) open.push(logOdds[index]);
    else if (choice !== DROP) outcomes.push([Math.max(...logOdds[index]), choice !== data.classes[card.given].cell]);
  });
  const chance = fitCorrection(outcomes, deviations), expected = open.map((votes) => sum(votes.map(chance)));
  const total = Math.round(sum(expected) + sum(others.map(([x, count]) => count * chance(x))));
  const ahead = Math.min(total, Math.round(sum(expected.slice(0, CARDS_AHEAD))));
  const left = `About ${counted(total, "wrong label")} ${total === 1 ? "remains" : "remain"}`;
  if (!open.length) return `${left}. Save and train again, and the next report looks for more.`;
  const advice = ahead < Math.min(FEW_AHEAD, open.length) ? " There is little left to find here, so this is a good place to stop." : "";
  return `${left}, and about ${number(ahead)} in the next ${counted(Math.min(CARDS_AHEAD, open.length), "card")}.${advice}`;
}
