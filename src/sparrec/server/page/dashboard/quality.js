// Fallbacks, unknown items, coverage and latency, each with what it means.

import { $, element, fill } from "../dom.js";
import { milliseconds, NONE, percent } from "../format.js";
import { meter } from "./tables.js";

const tile = (name, figure, ...rest) => element("div", "card", element("h3", "", name), element("b", "figure", figure), ...rest);
const share = (name, value, words) => tile(name, percent(value), meter(value), element("p", "", words));

function latency(took) {
  const words = element("p", "", "The time within which the server made 95% of the lists.");
  if (!took) return tile("Latency", NONE, meter(0), words);
  const step = (name, value) => element("li", "", element("span", "", name), meter(value / took.p99), element("span", "", milliseconds(value)));
  return tile("Latency", milliseconds(took.p95), element("ul", "steps", step("Half", took.p50), step("95%", took.p95), step("99%", took.p99)), words);
}

export function drawQuality({ totals, shop }) {
  $("quality").hidden = !totals;
  if (!totals) return;
  fill(
    $("quality"),
    share("Fallbacks", totals.fallback_share, "The share of lists that were only popular items, as nothing was known of the visitor or the item."),
    share("Unknown items", shop.unknown_item_share, "The share of events on an item that no served model knew. They change no list."),
    share("Coverage", totals.coverage, "The share of the catalogue that was in at least one list."),
    latency(totals.latency_ms),
  );
}
