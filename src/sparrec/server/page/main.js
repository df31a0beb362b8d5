// Starts the page, and shows the view that the address names.

import { address } from "./address.js";
import * as dashboard from "./dashboard/view.js";
import { $ } from "./dom.js";
import { loadLineup } from "./lineup.js";
import * as preview from "./preview/view.js";
import { task } from "./tasks.js";
import { onKey, unlock } from "./unlock.js";

const VIEWS = { preview, dashboard };

function route() {
  const shown = address().view, link = $(`to-${shown}`);
  for (const [name, view] of Object.entries(VIEWS)) {
    $(name).hidden = name !== shown;
    $(`to-${name}`).ariaCurrent = name === shown ? "page" : null;
    if (name !== shown) view.hide();
  }
  link.href = location.hash || "#"; // so that it leads back to the view as it was left
  document.title = `${link.textContent} · sparrec`;
  if (!$("views").hidden) VIEWS[shown].show();
}

function refresh() {
  if (!document.hidden && !$("views").hidden) VIEWS[address().view].refresh();
}

const start = task(
  "the page",
  async () => {
    await loadLineup();
    return () => {
      unlock();
      for (const view of Object.values(VIEWS)) view.hide(); // so that each loads anew, after a change of key too
      route();
    };
  },
  { region: $("starting") },
);

onKey(start);
addEventListener("popstate", route);
// Whoever comes back from editing the placements file sees the change at once.
addEventListener("focus", refresh);
document.addEventListener("visibilitychange", refresh);
route();
start();
