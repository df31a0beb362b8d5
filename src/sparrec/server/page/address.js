// The address holds what is shown, so a reload, a link and the back button all work. It is all in the fragment, which
// no server or proxy is sent: #user=anna&did=view:42 is the preview, and #dashboard?days=7 the dashboard.

export function address() {
  const [, dashboard, fields] = location.hash.match(/^#?(dashboard(?:\?|$))?(.*)/s);
  return { view: dashboard ? "dashboard" : "preview", fields: new URLSearchParams(fields) };
}

// Goes there at once, and gives the page a "popstate" as the back button does.
export function go(view, pairs) {
  const fields = `${new URLSearchParams(pairs.filter(([, value]) => value))}`.replaceAll("%3A", ":");
  const fragment = [view === "dashboard" && view, fields].filter(Boolean).join("?");
  if (fragment !== location.hash.slice(1)) history.pushState(null, "", `#${fragment}`);
  dispatchEvent(new PopStateEvent("popstate"));
}
