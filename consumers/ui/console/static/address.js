// The address after `#`: `/health`, or `/browse` with up to three ids and perhaps `?at=SEQ`.

export const HEALTH = "#/health";

export function linkTo(ids, at = null) {
  return `#/browse/${ids.map(encodeURIComponent).join("/")}${at === null ? "" : `?at=${at}`}`;
}

export function readAddress() {
  const [path, query] = location.hash.split("?");
  const [, page, ...encoded] = path.split("/");
  const at = new URLSearchParams(query).get("at");
  return {
    isHealth: path === HEALTH,
    ids: page === "browse" ? decodeIds(encoded.filter(Boolean).slice(0, 3)) : [],
    at: /^\d{1,14}$/.test(at) ? Number(at) : null,
  };
}

function decodeIds(encoded) {
  try {
    return encoded.map(decodeURIComponent);
  } catch {
    return [];
  }
}
