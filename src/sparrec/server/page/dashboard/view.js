// The dashboard: loads the figures of the period in the address, and keeps them fresh while it is in sight.

import { address, go } from "../address.js";
import { ask } from "../api.js";
import { $ } from "../dom.js";
import { clock, day } from "../format.js";
import { task } from "../tasks.js";
import { drawTest } from "./ab.js";
import { drawAttention } from "./attention.js";
import { drawEarnings } from "./earnings.js";
import { drawQuality } from "./quality.js";
import { drawSystem } from "./system.js";
import { drawBreakdown } from "./tables.js";

const USUAL_DAYS = 30, MOST_DAYS = 3660, REFRESH_SECONDS = 15;
let loaded = null; // { days, stats, at }
let timer;

function state() {
  const { fields } = address(), days = Number(fields.get("days")), by = fields.get("by");
  return {
    days: Number.isInteger(days) && days >= 1 && days <= MOST_DAYS ? days : USUAL_DAYS,
    by: ["placement", "model"].includes(by) ? by : "",
  };
}

function change(changes) {
  const { days, by } = { ...state(), ...changes };
  go("dashboard", Object.entries({ days: days !== USUAL_DAYS && days, by }));
}

// The figures of a period stay when they cannot be renewed, with their time. They never stand for another period.
function draw({ stale = false } = {}) {
  const { days, by } = state();
  for (const radio of $("periods").querySelectorAll("input")) radio.checked = radio.value === `${days}`;
  for (const radio of $("splits").querySelectorAll("input")) radio.checked = radio.value === by;
  $("figures").hidden = loaded?.days !== days;
  $("period").textContent = days === 1 ? "Today" : `The last ${days} days`;
  if ($("figures").hidden) return;

  const { stats, at } = loaded, dates = [...new Set([stats.first_day, stats.last_day])].map(day).join(" to ");
  $("period").textContent = `${dates} · ${stale ? "Out of date: last updated" : "Updated"} ${clock(at)}`;
  $("dashboard").classList.toggle("stale", stale);
  $("attention").hidden = stale; // it could say that all is well
  drawAttention(stats);
  drawEarnings(stats, by);
  drawTest(stats.ab);
  drawBreakdown(stats);
  drawQuality(stats);
  drawSystem(stats);
}

const load = task(
  "the figures",
  async () => {
    const { days } = state(), stats = await ask(`stats?days=${days}`);
    return () => {
      loaded = { days, stats, at: Date.now() };
      draw();
    };
  },
  { region: $("dashboard"), failed: () => draw({ stale: true }) },
);

export function show() {
  draw({ stale: $("dashboard").classList.contains("stale") });
  load();
  timer ??= setInterval(() => document.hidden || $("views").hidden || refresh(), REFRESH_SECONDS * 1000);
}

export const refresh = () => load({ quiet: true });

export function hide() {
  clearInterval(timer);
  timer = loaded = null;
  load.cancel();
}

$("periods").onchange = ({ target }) => change({ days: Number(target.value) });
$("splits").onchange = ({ target }) => change({ by: target.value });
