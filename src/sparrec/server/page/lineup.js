// What the server has at work: its models, its placements, and whether it has pictures.

import { ask } from "./api.js";
import { $, fill } from "./dom.js";
import { several } from "./format.js";

export const lineup = { models: [], placements: [], pictures: false };

function summary({ name, method, items, share }) {
  const users = lineup.models.length > 1 ? `, ${Math.round(100 * share)}% of users` : "";
  return `${name} (${method}, ${several(items, "item")}${users})`;
}

// Its files may change at any time, so this is asked with every list.
export async function loadLineup() {
  Object.assign(lineup, await ask("models"));
  fill($("models"), lineup.models.map(summary).join(" · "));
}
