// Who is looking, what they clicked, and which list they see. It lives in the address alone.

import { address, go } from "../address.js";
import { lineup } from "../lineup.js";

const MOST_CLICKS = 200, LARGEST_CART = 100;
const KINDS = ["recommend", "new", "again", "cart"];

export function state() {
  const { fields } = address();
  const [user, model, placement, list] = ["user", "model", "placement", "list"].map((name) => fields.get(name) ?? "");
  const steps = fields.getAll("did").map((step) => step.match(/^([^:]+):(.+)$/s)).filter(Boolean);
  return {
    user,
    model,
    placement,
    list: KINDS.includes(list) ? list : KINDS[0],
    clicks: steps.map(([, event, id]) => ({ item_id: id, event })).slice(-MOST_CLICKS),
    cart: [...new Set(fields.getAll("cart"))].filter(Boolean).slice(-LARGEST_CART),
  };
}

export function change(changes) {
  const { user, model, placement, list, clicks, cart } = { ...state(), ...changes };
  go("preview", [
    ...Object.entries({ user, model, placement, list: list !== KINDS[0] && list }),
    ...clicks.map((click) => ["did", `${click.event}:${click.item_id}`]),
    ...cart.map((id) => ["cart", id]),
  ]);
}

export const placementOf = ({ placement }) => lineup.placements.find(({ name }) => name === placement);

// A placement of the file may set the kind of list, by its name or by what it does with seen items.
const KIND_OF_SEEN = { hide: "new", only: "again", keep: "recommend", auto: "recommend" };
export const fixedKindOf = (shown) => placementOf(shown)?.kind ?? KIND_OF_SEEN[placementOf(shown)?.seen];
export const kindOf = (shown) => fixedKindOf(shown) ?? shown.list;

export const cartOf = (shown) => (kindOf(shown) === "cart" ? shown.cart : []);

// A second click on the same item, while its list is still loading, is impatience.
export function choose(id, event) {
  const shown = state(), last = shown.clicks.at(-1);
  if (kindOf(shown) === "cart") change({ cart: [...new Set([...shown.cart, id])] });
  else if (last?.item_id !== id || last.event !== event) change({ clicks: [...shown.clicks, { item_id: id, event }] });
}
