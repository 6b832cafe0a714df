// Calling the gateway. The key travels in a header, and lives only as long as the tab.

const KEY = "turnlog.key";

/** What the three ids of a session name. */
export const LEVELS = ["apps", "users", "sessions"];

class ApiError extends Error {
  /** `status` is 0 if the gateway gave no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const apiKey = {
  get: () => sessionStorage.getItem(KEY),
  set: (key) => sessionStorage.setItem(KEY, key),
  forget: () => sessionStorage.removeItem(KEY),
};

/** `apps/shop/users/ann/sessions/s1`, or with fewer ids the list that the next is in. */
export function pathOf(ids) {
  return LEVELS.slice(0, ids.length + 1)
    .flatMap((level, i) => (ids[i] ? [level, encodeURIComponent(ids[i])] : level))
    .join("/");
}

export async function get(path, query = {}, signal = undefined) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return readJson(await request(`${path}?${new URLSearchParams(given)}`, { signal }));
}

export async function post(path, body = {}) {
  return readJson(await request(path, { method: "POST", body: JSON.stringify(body) }));
}

/** The response, if it is a success. A refused key is announced by a `signedout` event. */
export async function request(path, options) {
  const headers = { authorization: `Bearer ${apiKey.get()}` };
  const response = await fetch(`v1/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The gateway does not answer.");
  });
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  // A proxy's error page is not JSON.
  const { message } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, message ?? `The gateway answered ${response.status}.`);
}

async function readJson(response) {
  return parseJson(await response.text());
}

/** An integer too large for a double keeps its digits, as raw JSON. */
export function parseJson(text) {
  if (!/[:,[]-?\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, { source }) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value,
  );
}

export function randomId() {
  const random = crypto.getRandomValues(new Uint8Array(8));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
