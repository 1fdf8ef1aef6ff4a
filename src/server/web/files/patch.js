// Changes only what differs, so that focus, selections and open menus outlast an update.

const isAlike = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

export function patchChildren(parent, model) {
  const wanted = [...model.childNodes];
  const ids = new Set(wanted.map((node) => node.id));
  [...parent.children].filter((child) => child.id && !ids.has(child.id)).forEach((child) => child.remove());
  let place = parent.firstChild;
  for (const fresh of wanted) {
    // An element with an id keeps it: whatever stands before it has gone.
    const own = fresh.id && [...parent.children].find((child) => child.id === fresh.id);
    while (own && place && place !== own) {
      place = place.nextSibling;
      (place?.previousSibling ?? parent.lastChild).remove();
    }
    if (place && isAlike(place, fresh)) {
      patch(place, fresh);
      place = place.nextSibling;
    } else {
      parent.insertBefore(fresh, place);
    }
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  old.getAttributeNames().filter((name) => !fresh.hasAttribute(name)).forEach((name) => old.removeAttribute(name));
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}
