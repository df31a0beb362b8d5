// What somebody should look at, the gravest first.

import { $, element, fill } from "../dom.js";
import { age, count, day, milliseconds, moment, percent, sentence, several } from "../format.js";

const OLD_DAYS = 7, QUIET_DAYS = 2, SLOW_MS = 200, MANY_FALLBACKS = 0.5, MANY_UNKNOWN = 0.05, MANY_UNCOUNTED = 10_000;
const ENOUGH = 100; // lists or events, for a share of them to mean something
const DAY_MS = 86_400_000;

const fault = (title, ...words) => ({ level: "fault", title, words });
const warning = (title, ...words) => ({ level: "warning", title, words });

export const isOld = (model) => model.age_days >= OLD_DAYS;

function* ofStore({ store, last_day: today }) {
  const waiting = store.waiting_lists ? `Lists waiting to be recorded: ${count(store.waiting_lists)}` : "";
  if (store.status === "away") {
    const effect = "Lists are served without the newest events, new events are refused, and there are no figures";
    yield fault("The store is away", store.problem, effect, waiting);
  }
  if (store.status === "read-only") yield fault("The store takes no writes", store.problem, "New events are refused", waiting);
  if (store.status === "ok" && store.problem) yield warning("The figures cannot be brought up to date", store.problem);
  if (store.last_event && Date.parse(today) - Date.parse(store.last_event) > (QUIET_DAYS - 1) * DAY_MS) {
    yield warning("Events have stopped", `The last came on ${moment(store.last_event)}. Check that the shop still sends them`);
  }
  if (store.uncounted > MANY_UNCOUNTED) {
    yield warning("The figures are catching up", `About ${count(store.uncounted)} lists and events are not in them yet`);
  }
}

function* ofFiles({ served, placements_file: file }) {
  for (const model of served) {
    if (model.problem) yield fault(`A change to the model ${model.name} was refused`, model.problem, "The model from before still serves lists");
    if (isOld(model)) {
      yield warning(`The model ${model.name} is ${age(model.age_days)} old`, "To teach it the newer events, run sparrec update");
    }
  }
  if (file?.problem) yield fault("The placements file was refused", file.problem, "Its last good version still holds");
  if (file?.notices.length) yield warning("Some rules of the placements have no effect", ...file.notices);
}

function* ofTraffic({ totals, shop, days }) {
  if (!totals) return;
  if (!totals.lists) {
    yield warning("No list was served in this period", "Figures begin when the shop asks for lists. Previews do not count");
  } else if (!days.slice(-QUIET_DAYS).some(({ lists }) => lists)) {
    yield warning("Lists have stopped", `The last was served on ${day(days.findLast(({ lists }) => lists).day)}`);
  }
  if (shop.events >= ENOUGH && shop.unknown_item_share > MANY_UNKNOWN) {
    const advice = "Check that the shop sends the catalogue's ids, or update the model with the new items";
    yield warning(`${percent(shop.unknown_item_share)} of events are on items that no model knows`, advice);
  }
  if (shop.unpriced_purchases && shop.revenue) { // a shop that sends no prices at all has chosen so
    yield warning(`${several(shop.unpriced_purchases, "purchase")} came without a price`, "Revenue is too low by that much");
  }
  if (totals.lists < ENOUGH) return;
  if (!totals.clicks && !totals.purchases) {
    yield warning("No list has earned a click or a purchase", "Check that the shop's events quote the list_id of their list");
  }
  if (totals.fallback_share > MANY_FALLBACKS) {
    const advice = "Check that requests and events name users by the same ids";
    yield warning(`${percent(totals.fallback_share)} of lists were only popular items`, advice);
  }
  if (totals.latency_ms?.p95 > SLOW_MS) {
    yield warning("Lists are slow", `Over 5% of them took more than ${milliseconds(SLOW_MS)}`);
  }
}

function entry({ level, title, words }) {
  const text = element("div", "", element("strong", "", title), element("p", "", words.filter(Boolean).map(sentence).join(" ")));
  return element("li", "", element("span", `badge ${level}`, level === "fault" ? "Fault" : "Check"), text);
}

export function drawAttention(stats) {
  const found = [...ofStore(stats), ...ofFiles(stats), ...ofTraffic(stats)];
  const entries = found.sort((one, other) => (other.level === "fault") - (one.level === "fault")).map(entry);
  $("attention").dataset.level = found[0]?.level ?? "good";
  if (!found.length) fill($("attention"), element("h3", "", "Nothing needs attention"));
  else fill($("attention"), element("h3", "", "Needs attention"), element("ul", "", ...entries));
}
