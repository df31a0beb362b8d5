// The A/B test: its verdict, and for each measure the models' figures with their intervals.

import { $, clipped, element, fill, shape } from "../dom.js";
import { count, day, percent, rounded, signed } from "../format.js";

const MARGIN = 3; // percent of the width, so that a dot at an end stays whole

// From a value to its place, on a scale that holds all of these.
function scaleOf(values) {
  const known = values.filter((value) => value !== null), low = Math.min(...known), span = Math.max(...known) - low;
  return (value) => `${span ? MARGIN + ((100 - 2 * MARGIN) * (value - low)) / span : 50}%`;
}

function interval([value, low, high], x, zero = false) {
  const middle = { y1: "50%", y2: "50%" };
  return shape(
    "svg",
    { class: "interval", "aria-hidden": "true" },
    shape("line", { class: "grid", x1: 0, x2: "100%", ...middle }),
    low !== null && shape("line", { class: "range", x1: x(low), x2: x(high), ...middle }),
    zero && shape("line", { class: "zero", x1: x(0), x2: x(0), y1: 0, y2: "100%" }),
    zero && shape("text", { x: x(0), y: "100%", dy: "1em", "text-anchor": "middle" }, "0"),
    value !== null && shape("circle", { cx: x(value), cy: "50%", r: 4 }),
  );
}

function estimate(className, name, [value, low, high], format, ...rest) {
  const range = low === null ? "no interval yet" : `${format(low)} to ${format(high)}`;
  const figures = element("span", "", element("b", "", format(value)), " ", element("span", "soft", `(${range})`));
  return element("li", className, element("div", "pair", clipped(name), figures), ...rest);
}

const levelOf = (row) => [row.per_user, row.low, row.high];
const gapOf = (row) => [row.difference, row.difference_low, row.difference_high];

function reading({ difference_low: low, difference_high: high }) {
  if (low === null) return ["", "Too little data to tell"];
  if (low > 0) return ["better", "Wholly above 0"];
  return high < 0 ? ["worse", "Wholly below 0"] : ["", "May be luck"];
}

function panel([measure, rows]) {
  const [first, ...others] = rows, x = scaleOf(rows.flatMap(levelOf));
  const around = scaleOf(others.flatMap(gapOf).flatMap((value) => [value, value && -value, 0])); // 0 is in the middle
  const levels = rows.map((row) => estimate("", row.model, levelOf(row), rounded, interval(levelOf(row), x)));
  const gaps = others.map((row) => {
    const [tone, words] = reading(row), drawn = interval(gapOf(row), around, true);
    return estimate(`gap ${tone}`, row.model, gapOf(row), signed, drawn, element("small", "", words));
  });
  const title = `${measure[0].toUpperCase()}${measure.slice(1)} per user`;
  const against = element("small", "against", clipped(`Difference from ${first.model}`));
  return element("div", "", element("h4", "", title), element("ul", "", ...levels), against, element("ul", "", ...gaps));
}

export function drawTest(ab) {
  $("test").hidden = !ab;
  if (!ab) return;
  const compared = ab.rows.filter((row) => row.share_set); // a model without a share serves placements alone
  const measures = [...Map.groupBy(compared, (row) => row.measure)];
  const period = ab.until ? `Ended: ${day(ab.since)} to ${day(ab.until)}` : `Running since ${day(ab.since)}`;
  const arms = (measures[0]?.[1] ?? []).map((row) => `${row.model} ${count(row.users)} (${percent(row.share)}, set to ${percent(row.share_set)})`);
  const key = "A dot is the mean, and its bar the 95% interval. A difference whose bar crosses 0 may be luck. All that a user did in the test counts, whatever the period above.";
  fill(
    $("test"),
    element("div", "heading", element("h3", "", `A/B test ${ab.test}`), element("p", "", period)),
    element("p", "verdict", ab.verdict),
    ...ab.warnings.map((words) => element("p", "caution", words)),
    arms.length && element("div", "panels", ...measures.map(panel)),
    arms.length && element("p", "note", `Users: ${arms.join("; ")}. ${key}`),
  );
}
