// Requests to the server. Pictures and sounds are kept, so that the next one is there before it is asked for.

const KEPT = 200;
const kept = new Map();

function address(name, query) {
  return `api/${name}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value != null))}`;
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("`bioacoustic review` has stopped. Start it again, and open the address that it prints.");
  }
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? answer.detail?.[0]?.msg ?? `The server failed (${response.status}). See its terminal.`);
}

export async function get(name, query = {}) {
  return (await request(address(name, query))).json();
}

export async function post(name, query = {}, body = null) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(address(name, query), options)).json();
}

// An item's "picture" or "sound": its `url`, and the seconds and frequencies that it spans.
export function media(name, item, settings = {}) {
  const { recording, start, end, freq_min, freq_max } = item;
  const url = address(name, { recording, start, end, freq_min, freq_max, zoom: 1, whole_band: false, ...settings });
  const loading = kept.get(url) ?? load(url);
  kept.delete(url);
  kept.set(url, loading);
  if (kept.size > KEPT) {
    const [oldest, dropped] = kept.entries().next().value;
    kept.delete(oldest);
    dropped.then((old) => URL.revokeObjectURL(old.url), () => {});
  }
  return loading;
}

function load(url) {
  const loading = request(url).then(async (response) => ({
    ...JSON.parse(response.headers.get("X-About")),
    url: URL.createObjectURL(await response.blob()),
  }));
  loading.catch(() => setTimeout(() => kept.delete(url), 3000)); // A drive may be connected later.
  return loading;
}
