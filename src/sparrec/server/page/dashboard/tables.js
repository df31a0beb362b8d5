// The figures by placement, by model and by day.

import { $, clipped, element, fill, shape } from "../dom.js";
import { count, milliseconds, money, NONE, percent, weekday } from "../format.js";
import { placementName } from "./series.js";

const FIRST_PLACEMENTS = 8;
const COLUMNS = {
  Lists: (row) => count(row.lists),
  Clicks: (row) => count(row.clicks),
  "Clicks per 100 lists": (row) => (row.click_rate === null ? NONE : (100 * row.click_rate).toFixed(1)),
  Purchases: (row) => count(row.purchases),
  Revenue: (row) => money(row.revenue),
  Fallbacks: (row) => percent(row.fallback_share),
  Latency: (row) => (row.latency_ms ? milliseconds(row.latency_ms.p95) : NONE),
};
let latest = null, allPlacements = false;

export function meter(share) {
  const filled = shape("rect", { width: `${100 * Math.min(1, share ?? 0)}%`, height: "100%" });
  return shape("svg", { class: "meter", "aria-hidden": "true" }, filled);
}

// On a narrow screen each row is a block, whose cells show their column's name.
function table(corner, rows, headOf, columns = COLUMNS) {
  const head = (scope, ...words) => Object.assign(element("th", "", ...words), { scope });
  const line = (row) => {
    const cells = Object.entries(columns).map(([name, valueOf]) => {
      const cell = element("td", "", valueOf(row));
      cell.dataset.column = name;
      return cell;
    });
    return element("tr", "", head("row", ...headOf(row)), ...cells);
  };
  const names = element("tr", "", ...[corner, ...Object.keys(columns)].map((name) => head("col", name)));
  const made = element("table", "", element("thead", "", names), element("tbody", "", ...rows.map(line)));
  return Object.assign(made, { ariaLabel: `By ${corner.toLowerCase()}` });
}

export function drawBreakdown(stats) {
  const { placements, models, served, totals } = (latest = stats);
  $("breakdown").hidden = !stats.rows.length;
  const named = (name, row, remark) => [clipped(name), remark && element("small", "", remark), meter(row.lists / (totals.lists || 1))];
  const placement = (row) => named(placementName(row.placement), row, row.placement === null && "the request named none");
  const model = (row) => named(row.model, row, !served.some(({ name }) => name === row.model) && "not served here now");
  const shown = allPlacements ? placements : placements.slice(0, FIRST_PLACEMENTS);
  const columns = { ...COLUMNS, Coverage: (row) => percent(row.coverage) };
  fill($("by-placement"), element("h3", "", "By placement"), table("Placement", shown, placement));
  fill($("by-model"), element("h3", "", "By model"), table("Model", models, model, columns));
  Object.assign($("all-placements"), {
    hidden: placements.length <= FIRST_PLACEMENTS,
    textContent: allPlacements ? `Show the first ${FIRST_PLACEMENTS}` : `Show all ${placements.length} placements`,
    ariaExpanded: `${allPlacements}`,
  });
}

// Years of days are drawn only for whoever opens them.
export function drawDays(stats) {
  latest = stats;
  if ($("daily").open) fill($("by-day"), table("Day", stats.days.toReversed(), (row) => [weekday(row.day)]));
}

$("daily").ontoggle = () => drawDays(latest);
$("all-placements").onclick = () => {
  allPlacements = !allPlacements;
  drawBreakdown(latest);
};
