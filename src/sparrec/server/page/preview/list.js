// The recommended items, and the sentence above them.

import { $, element, fill } from "../dom.js";
import { day, several } from "../format.js";
import { RELATIONS } from "./answer.js";
import { choice, nameOf, show } from "./items.js";
import { cartOf } from "./state.js";

let ranks = null; // in the list before, to show what moved

function rhythmOf({ last_bought: last, interval_days: days, due }) {
  if (!last) return undefined;
  return `Bought ${day(last)}${due ? `, about every ${several(days, "day")}. Due ${day(due)}` : ""}.`;
}

function movement(id, rank) {
  const before = ranks?.get(id);
  if (!ranks || before === rank) return "";
  if (before === undefined) return element("span", "move", "new");
  return element("span", before > rank ? "move" : "move down", `${before > rank ? "▲" : "▼"} ${Math.abs(before - rank)}`);
}

function basisOf(shown, { kind, list, subject, reasons }) {
  const who = `${shown.user || "a new visitor"}${cartOf(shown).length ? " and this cart" : ""}`;
  const about = kind in RELATIONS ? nameOf(subject) : who;
  if (list.fallback && list.items.length) {
    return `Nothing is known of ${about}, so these are popular items, by ${list.model}.`;
  }
  const why = reasons?.basis === "evidence" ? "evidence from the events, which need not be its cause" : "its own reasons";
  return `${RELATIONS[kind] ?? "For"} ${about}, by ${list.model}${reasons?.basis ? `, with ${why}` : ""}.`;
}

export function clearList(words) {
  ranks = null;
  $("list").dataset.empty = words;
  for (const id of ["basis", "notices"]) fill($(id));
  show($("list"), []);
}

export function drawList(shown, answer) {
  const { kind, list, reasons } = answer;
  if (!list) return clearList("This placement is for an item's page. Click an item in the catalogue.");
  const entries = list.items.map(({ item_id: id, ...rhythm }, at) => {
    const entry = choice(id, { note: rhythmOf(rhythm), reason: reasons?.of?.get(id) });
    entry.append(element("span", "rank", `${at + 1}`), movement(id, at));
    return entry;
  });
  ranks = new Map(list.items.map((item, at) => [item.item_id, at]));
  const noneBought = shown.placement ? "Nothing was bought yet that this placement allows." : "Nothing was bought yet.";
  $("list").dataset.empty = kind === "again" ? noneBought : "No item is left to recommend.";
  show($("list"), entries);
  fill($("basis"), basisOf(shown, answer));
  fill($("notices"), ...(list.notices ?? []).map((notice) => element("p", "", notice)));
}
