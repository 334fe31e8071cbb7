// Keeps the page up to date in place. What the visitor has selected, or is typing in, is left as it is.
const every = 3000, patience = 10000;

function selected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

const inUse = node => selected(node) || node.contains(document.activeElement);
const keyOf = node => `${node.nodeName} ${node.dataset?.key ?? ''}`;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue && !selected(old)) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const {name, value} of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);

  const unclaimed = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map(child => {
    const same = unclaimed.get(keyOf(child))?.shift();
    if (same) patch(same, child);
    return same ?? child;
  });
  for (const gone of [...unclaimed.values()].flat()) if (!inUse(gone)) gone.remove();
  // A node loses the selection and the focus if it is moved, so the others go around it.
  let next = null;
  for (const child of children.reverse()) {
    if (child.parentNode !== old || child.nextSibling !== next && !inUse(child)) old.insertBefore(child, next);
    next = child;
  }
}

async function update() {
  const away = document.getElementById('away');
  try {
    if (!document.hidden) {
      const response = await fetch(location.href, {signal: AbortSignal.timeout(patience)});
      const fresh = new DOMParser().parseFromString(await response.text(), 'text/html');
      patch(document.getElementById('page'), fresh.getElementById('page'));
      document.title = fresh.title;
      away.hidden = true;
    }
  } catch {
    away.hidden = false;
    document.title = 'streamguard: not answering';
    Object.assign(document.getElementById('health'), {textContent: 'is not answering', className: 'bad'});
  }
  setTimeout(update, every);
}

setTimeout(update, every);
