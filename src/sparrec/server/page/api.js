// Calls to the server. Each way to fail becomes a sentence. Paths are relative, so a proxy may add a prefix.

import { keyHeader } from "./key.js";

const PATIENCE_SECONDS = 30;

export class Problem extends Error {
  // `passing`: it may end by itself. `locked`: it takes a key. `part`: what alone is missing.
  constructor(message, { passing = false, locked = false, part } = {}) {
    super(message);
    Object.assign(this, { passing, locked, part });
  }
}

// An id past 2^53 would lose digits as a number. A sum as large, which is written as a float, must stay one.
const exactIds = (name, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value;

function parsed(text) {
  try {
    return JSON.parse(text, exactIds);
  } catch {
    return null;
  }
}

// The server's own refusals have a `detail`. Any other body, such as a proxy's page, is not for people to read here.
function refusal(status, body) {
  const passing = status >= 500 || status === 408 || status === 429;
  if (typeof body?.detail === "string") return new Problem(body.detail, { passing, locked: status === 401 });
  if (status === 500) return new Problem("The server failed (error 500). Its log says why.", { passing });
  if (passing) return new Problem(`The server is not answering (error ${status}). It may be restarting.`, { passing });
  return new Problem(`A proxy in front of the server refused the request (error ${status}).`);
}

export async function download(path, body) {
  let response, content;
  try {
    response = await fetch(`v1/${path}`, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...keyHeader() },
      body: JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000),
    });
    content = await response.blob();
  } catch (error) {
    const late = error.name === "TimeoutError";
    const why = late ? `did not answer within ${PATIENCE_SECONDS} seconds` : "cannot be reached. Check your connection";
    throw new Problem(`The server ${why}.`, { passing: true });
  }
  if (!response.ok) throw refusal(response.status, parsed(await content.text()));
  return content;
}

export async function ask(path, body) {
  const answer = parsed(await (await download(path, body)).text());
  if (answer) return answer;
  throw new Problem("Something other than sparrec answered, such as a proxy's sign-in page. Reload to see.", { passing: true });
}

// A query string, without the fields that have no value.
export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));
