// Loading a part of the page: the sign of it, and an error that stays until that very part has loaded.

import { $, fill } from "./dom.js";
import { series } from "./format.js";
import { lock } from "./unlock.js";

const RETRY_SECONDS = 4;
const failures = new Map(); // by task

// `load` gives the function that draws. Only the latest run may, so that a slow answer never replaces a newer one.
// `failed` takes away what is no longer true. `region` is marked as busy meanwhile, unless the run is `quiet`.
export function task(name, load, { region, failed } = {}) {
  let turns = 0;

  async function run({ quiet = false } = {}) {
    if (quiet && run.loading) return;
    const turn = ++turns;
    run.loading = true;
    if (region && !quiet) region.ariaBusy = "true";
    let draw, error;
    try {
      draw = await load();
    } catch (thrown) {
      error = thrown;
    }
    if (turn !== turns) return;
    try {
      if (error) failed?.();
      else error = draw(); // it may give a problem with a part of what it drew
    } catch (thrown) {
      error = thrown;
    }
    settle(error);
  }

  function settle(error) {
    run.loading = false;
    if (region) region.ariaBusy = "false";
    failures.delete(run);
    if (error?.locked) lock();
    else if (error) failures.set(run, { part: error.part ?? name, error });
    report();
  }

  // For a part that is no longer wanted.
  run.cancel = () => {
    turns++;
    settle();
  };
  return run;
}

function report() {
  const sentences = [...Map.groupBy(failures.values(), ({ error }) => error.message)].map(
    ([why, parts]) => `Could not load ${series(parts.map(({ part }) => part).sort())}. ${why}`,
  );
  fill($("problem-text"), sentences.sort().join("\n"));
  $("problem").hidden = !failures.size;
}

function retryPassing() {
  if (document.hidden) return;
  for (const [run, { error }] of failures) if (error.passing) run({ quiet: true });
}

$("retry").onclick = () => [...failures.keys()].forEach((run) => run());
setInterval(retryPassing, RETRY_SECONDS * 1000);
addEventListener("online", retryPassing);
