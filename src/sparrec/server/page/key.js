// The API key, which is kept for the tab. One host may have several servers, each under its own path.

const SLOT = `sparrec key ${new URL("..", import.meta.url).pathname}`;
let key = "";

try {
  key = sessionStorage.getItem(SLOT) ?? "";
} catch {
  // A browser that stores nothing asks again after a reload.
}

export const keptKey = () => key;

// Authorization is left to a proxy, which may want a password of its own.
export const keyHeader = () => (key ? { "X-API-Key": key } : {});

export function keepKey(given) {
  key = given;
  try {
    if (key) sessionStorage.setItem(SLOT, key);
    else sessionStorage.removeItem(SLOT);
  } catch {
    // As above.
  }
}

// Why this text cannot be a key, if so. A browser would not even send most such.
export function flawOf(text) {
  const [odd] = text.match(/[^!-~]/u) ?? [];
  if (!text) return "Paste the key first.";
  if (!odd) return "";
  if (/\p{Quotation_Mark}/u.test(odd)) return `A key has no curly quotes, and this has ${odd}. Paste it without them.`;
  const name = /[\s\p{C}]/u.test(odd) ? "a space or an invisible character" : odd;
  return `A key has only plain letters, digits and punctuation, and this has ${name}. Copy it again.`;
}
