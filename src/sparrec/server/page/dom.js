// Whatever comes from the server or the address goes into the page through these: as text, never as HTML.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

// A name of any length, cut to a line or two. A pointer shows all of it.
export const clipped = (name, tag = "span") => Object.assign(element(tag, "clipped", name), { title: name });

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

// Drawing the same again would cost a reader their focus and selection, and have a screen reader repeat itself.
export function fill(container, ...children) {
  const fresh = element("div", "", ...children).childNodes, old = container.childNodes;
  if (fresh.length !== old.length || [...fresh].some((node, at) => !node.isEqualNode(old[at]))) {
    container.replaceChildren(...fresh);
  }
}

export function onSubmit(form, act) {
  form.onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}
