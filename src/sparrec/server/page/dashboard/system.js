// The state of each model, of the placements file and of the store.

import { $, clipped, element, fill } from "../dom.js";
import { age, count, day, moment, percent, rounded, several, size } from "../format.js";
import { isOld } from "./attention.js";

const STORE = { ok: ["good", "Healthy"], "read-only": ["fault", "Read-only"], away: ["fault", "Away"] };

// A fact without a value is left out.
function card(kind, name, [level, state], facts, problem) {
  const pairs = Object.entries(facts).filter(([, value]) => value);
  return element(
    "div",
    "card",
    element("div", "pair", element("h3", "", kind), element("span", `badge ${level}`, state)),
    clipped(name, "b"),
    element("dl", "", ...pairs.map(([label, value]) => element("div", "", element("dt", "", label), element("dd", "", value)))),
    problem && element("p", "trouble", problem),
  );
}

function modelCard(model, _, served) {
  const state = model.problem ? ["fault", "Change refused"] : isOld(model) ? ["warning", "Old"] : ["good", "Serving"];
  const facts = {
    Age: age(model.age_days),
    Trained: moment(model.trained),
    "Learned events up to": model.newest_event && day(model.newest_event),
    Method: model.method,
    Items: count(model.items),
    "Share of users": served.length > 1 && percent(model.share),
    "New files taken up": count(model.version - 1),
  };
  return card("Model", model.name, state, facts, model.problem);
}

function placementsCard(file) {
  if (!file) return card("Placements", "No file", ["", "Not in use"], { "To use one": "--placements FILE.toml" });
  const state = file.problem ? ["fault", "Change refused"] : ["good", "In use"];
  return card("Placements", file.name, state, { "In effect": count(file.placements) }, file.problem);
}

function storeCard(store) {
  const kept = (days) => (days === null ? "For ever" : `${rounded(days)} ${days === 1 ? "day" : "days"}`);
  const facts = {
    Size: store.bytes !== null && size(store.bytes),
    "Last event": store.last_event ? moment(store.last_event) : store.status !== "away" && "None yet",
    "Lists waiting": count(store.waiting_lists),
    "Not counted yet": store.uncounted && several(store.uncounted, "row"),
    "Lists are kept": kept(store.keep_lists_days),
    "Events are kept": kept(store.keep_events_days),
  };
  return card("Store", store.name, STORE[store.status], facts, store.problem);
}

export function drawSystem({ served, placements_file: file, store }) {
  fill($("system"), ...served.map(modelCard), storeCard(store), placementsCard(file));
}
