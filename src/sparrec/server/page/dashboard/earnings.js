// Lists, clicks, purchases and revenue: each one's total, over its chart by day.

import { $, element, fill } from "../dom.js";
import { count, money, percent, rounded } from "../format.js";
import { dailyChart } from "./chart.js";
import { seriesOf } from "./series.js";
import { drawDays } from "./tables.js";

const ofShop = (measure, format, noun) => ({ totals, shop }) =>
  shop[measure] ? `${percent(totals[measure] / shop[measure])} of the shop's ${format(shop[measure])}${noun}` : "The shop reported none";

const ofRevenue = (stats) =>
  stats.shop.unpriced_purchases && !stats.shop.revenue ? "No purchase came with a price" : ofShop("revenue", money, "")(stats);

function perDay({ totals, days }) {
  const first = days.findIndex(({ lists }) => lists); // the days before the first list say nothing
  if (first < 0) return "None was served in this period";
  return first === days.length - 1 ? "All of them today" : `About ${rounded(totals.lists / (days.length - first))} a day`;
}

const perList = ({ totals }) => (totals.click_rate === null ? "" : `${rounded(100 * totals.click_rate)} for every 100 lists`);

const MEASURES = [
  { key: "lists", name: "Lists served", format: count, whole: true, note: perDay },
  { key: "clicks", name: "Clicks from lists", format: count, whole: true, note: perList },
  { key: "purchases", name: "Purchases from lists", format: count, whole: true, note: ofShop("purchases", count, " purchases") },
  { key: "revenue", name: "Revenue from lists", format: money, whole: false, note: ofRevenue },
].map((measure) => ({ ...measure, caption: element("figcaption", ""), chart: dailyChart(measure) }));

$("charts").append(...MEASURES.map(({ caption, chart }) => element("figure", "", caption, chart.plot)));

export function drawEarnings(stats, by) {
  $("earnings").hidden = !stats.totals;
  if (!stats.totals) return;
  const series = seriesOf(stats, by), days = stats.days.map(({ day }) => day);
  const swatch = ({ name, colour }) => element("li", "", element("i", colour), element("span", "", name));
  fill($("legend"), ...(by ? series.map(swatch) : []));
  for (const { key, name, format, note, caption, chart } of MEASURES) {
    fill(caption, element("h4", "", name), element("b", "figure", format(stats.totals[key])), element("p", "", note(stats)));
    chart.draw(days, series.map((one) => ({ ...one, values: one.days.map((figures) => figures[key]) })));
  }
  fill($("attribution"), stats.attribution);
  drawDays(stats);
}
