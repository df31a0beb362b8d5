// Asks the server for all that the preview shows of one state.

import { ask, Problem, query } from "../api.js";
import { loadLineup } from "../lineup.js";
import { describe } from "./items.js";
import { cartOf, kindOf, placementOf } from "./state.js";

const LENGTH = 12, MOST_EXPLAINED = 100;
const SEEN = { new: "hide", again: "only" };
export const RELATIONS = { similar: "Similar to", together: "Bought with", substitutes: "Bought instead of" };

// What a placement of the file sets is left to it.
function requestFor(shown) {
  const placement = placementOf(shown);
  return {
    user_id: shown.user || undefined,
    model: shown.model || undefined,
    placement: shown.placement || undefined,
    history: shown.clicks,
    cart: cartOf(shown),
    seen: placement?.kind ? undefined : SEEN[shown.list],
    k: placement ? undefined : LENGTH,
  };
}

async function eventsOf(shown) {
  if (!shown.user) return [];
  const model = shown.model || placementOf(shown)?.model;
  return (await ask(`users/${encodeURIComponent(shown.user)}?${query({ model })}`)).events;
}

async function reasonsFor(list, request) {
  try {
    const { items, basis } = await ask("explain", { ...request, k: Math.min(list.items.length, MOST_EXPLAINED), steps: 0 });
    return { basis, of: new Map(items.map((item) => [item.item_id, item.reason])) };
  } catch (error) {
    return { problem: Object.assign(error, { part: "the reasons" }) };
  }
}

// `list` is null for a list about an item, until there is one. `problem` is with a part, and leaves the rest true.
export async function answerFor(shown) {
  await loadLineup();
  const kind = kindOf(shown), request = requestFor(shown), events = await eventsOf(shown);
  const steps = [...events, ...shown.clicks].map((step) => step.item_id);
  const related = kind in RELATIONS, subject = related ? steps.at(-1) : undefined;
  if (related && subject === undefined) return { kind, events, list: null };

  const asked = related ? { ...request, history: undefined, cart: undefined, item_id: subject } : request;
  const list = await ask("recommend", { ...asked, record: false });
  const hasReasons = list.items.length && !list.fallback && !related && kind !== "again"; // there, the dates are
  const [reasons] = await Promise.all([
    hasReasons ? reasonsFor(list, request) : null,
    describe([...list.items.map((item) => item.item_id), ...steps, ...request.cart]),
  ]);
  const away = "The store is away, so this list does without them.";
  const problem = reasons?.problem ?? (list.degraded ? new Problem(away, { part: "the newest events", passing: true }) : null);
  return { kind, events, list, subject, reasons, problem };
}
