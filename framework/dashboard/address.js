// The part of the address after "#", which names the page and holds its filters.

export const address = () => new URLSearchParams(location.hash.slice(1));

const asHash = (place) => `#${place}`.replace(/=(&|$)/g, "$1");

export const addressOf = (values) => asHash(new URLSearchParams(values));

/** The current address with these changes. An empty value is removed. */
export function changedAddress(changes) {
  const place = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) place.set(name, value);
    else place.delete(name);
  }
  return asHash(place);
}

/** Changes the address without adding a step to the browser's history. */
export const remember = (changes) =>
  history.replaceState(history.state, "", changedAddress(changes));
