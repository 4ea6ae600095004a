// The status page. Strangers choose the keys that it shows, so data only ever becomes text nodes.

/**
 * @typedef {object} Status
 * @property {string} version
 * @property {KeySet[]} sets
 * @property {Route[]} routes
 * @property {Record<string, number>} unrouted
 * @property {number} unrecorded
 * @property {Record<string, string>} reasons
 * @property {{entries: number, size_bytes: number, capacity_bytes: number} | null} cache
 * @property {{total: number, up: number}} upstreams
 * @property {number} connections
 * @property {number} first_time_visitors
 * @property {{keys: Ranked[], clients: Ranked[]} | null} most_missed
 *
 * @typedef {object} KeySet
 * @property {string} name
 * @property {string} source
 * @property {string} match
 * @property {string} state
 * @property {number} scans
 * @property {number} failed_scans
 * @property {number | null} last_scan_seconds
 * @property {string | null} scan_error
 * @property {string | null} stale_because
 * @property {number} barrier_seconds
 * @property {{method: string, advice: string | null, change_log_fault: string | null} | null} tracking
 * @property {number} negatives
 * @property {number} false_positives
 * @property {number} target_false_positive_ratio
 * @property {Filter | null} filter
 * @property {Export | null} export
 *
 * @typedef {object} Filter
 * @property {string} kind
 * @property {number} age_seconds
 * @property {number} keys
 * @property {number} capacity_keys
 * @property {number} size_bytes
 * @property {number} recommended_capacity_keys
 * @property {number} recommended_size_bytes
 * @property {number} saturation_ratio
 * @property {number} estimated_false_positive_ratio
 *
 * @typedef {object} Export
 * @property {number} keys
 * @property {number} most_keys
 * @property {boolean} is_shrunk
 * @property {number} age_seconds
 * @property {number} learned_keys
 * @property {{request: string, is_open: boolean, advice: string | null}[]} unsettled_writes
 *
 * @typedef {object} Route
 * @property {string} name
 * @property {string} path
 * @property {string | null} set
 * @property {string} state
 * @property {Record<string, number>} requests
 * @property {number} audit_mismatches
 * @property {{suspended_for_misses: number | null, trial_needs: {misses: number, seconds: number} | null} | null} learning
 * @property {{cause: string, name: string | null, share: number, fix: string}[]} causes
 */

/** @typedef {{name: string, count: number, hint?: string}} Ranked */
/** @typedef {{outcome: string, reason: string, explanation: string} & Record<"route" | "set" | "key" | "detail", string | null>} Explanation */
/** @typedef {{seconds: number, status: Status, traffic: ReturnType<typeof trafficOf>}} Sample */
/** @typedef {{label: string, tone: Tone, values: number[]}} Series One value per sample, or NaN. */
/** @typedef {"good" | "info" | "warn" | "bad" | "cached" | "plain"} Tone */
/** @typedef {Node | string | false | null | undefined} Child */

const POLL_MS = 1000;
const TIMEOUT_MS = 10_000;
const TOAST_MS = 8000;
const MAX_SAMPLES = 300;
/** False positives are rare, so their rate needs a longer window than one poll. */
const RATE_WINDOW_SAMPLES = 60;
const MAX_RANKED = 10;
const TOKEN_KEY = "bloomgate-token";
/** @type {Record<string, Tone | undefined>} */
const TONES = {
  current: "good", answering: "good", absent: "good", live: "good",
  learning: "info", observing: "info", trial: "info", loading: "info", forwarded: "info",
  caching: "cached", cached: "cached",
  stale: "warn", paused: "warn",
  suspended: "bad", refused: "bad", offline: "bad",
};

/** @type {Sample[]} */
let samples = [];

// Formatting

const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const percentage = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

/** @param {number} ratio */
function percent(ratio) {
  return Number.isFinite(ratio) ? percentage.format(ratio) : "–";
}

/** @param {number} size */
function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${Number((size / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
function duration(seconds) {
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  if (seconds < 120) return `${count(seconds)} s`;
  return seconds < 7200 ? `${count(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}

// Building blocks

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
function field(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} selector A tag and its classes, as in `p.note.bad`.
 * @param {Child[]} children
 */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flatMap((child) => child || []));
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Node[]} children
 */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Changes only what differs, so that focus, selected text and a click under way survive a poll.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) {
      parent.append(node);
    } else if (old instanceof Element && node instanceof Element && old.tagName === node.tagName) {
      for (const name of old.getAttributeNames()) if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes) old.setAttribute(name, value);
      patch(old, [...node.childNodes]);
    } else if (!old.isEqualNode(node)) {
      old.replaceWith(node);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} state @param {Tone} tone */
function badge(state, tone = TONES[state] ?? "plain") {
  return el(`span.badge.${tone}`, state);
}

/** @param {Tone} tone @param {Child} text */
function note(tone, text) {
  return text && el(`p.note.${tone}`, text);
}

/** @param {Record<string, Child>} rows Those without a value are left out. */
function facts(rows) {
  const shown = Object.entries(rows).filter(([, value]) => value);
  return el("dl", ...shown.flatMap(([name, value]) => [el("dt", name), el("dd", value)]));
}

/** @param {Ranked[]} items @param {Tone} tone @param {string} ifEmpty */
function ranking(items, tone, ifEmpty) {
  const sorted = items.filter((item) => item.count > 0).sort((a, b) => b.count - a.count);
  if (!sorted.length) return el("p.muted", ifEmpty);
  const rows = sorted.map((item) => {
    const bar = svg("rect", { width: `${(100 * item.count) / sorted[0].count}%`, height: "100%" });
    return el(
      "li",
      el("span", item.name),
      el("span", count(item.count)),
      svg("svg", { class: `bar ${tone}`, "aria-hidden": "true" }, bar),
      item.hint && el("small", item.hint),
    );
  });
  return el("ol", ...rows);
}

/** @param {string} title @param {(value: number) => string} format @param {Series[]} series */
function chart(title, format, series) {
  const highest = Math.max(0, ...series.flatMap(({ values }) => values.filter(Number.isFinite))) || 1;
  const magnitude = 10 ** Math.floor(Math.log10(highest));
  const top = (Math.floor((2 * highest) / magnitude) + 1) * (magnitude / 2);
  const now = samples[samples.length - 1].seconds;
  const span = Math.max(10, now - samples[0].seconds);
  const lines = series.map(({ tone, values }) => {
    const points = values.flatMap((value, index) =>
      Number.isFinite(value) ? `${100 - (100 * (now - samples[index].seconds)) / span},${100 - (100 * value) / top}` : [],
    );
    return svg("polyline", { class: tone, points: points.join(" ") });
  });
  const grid = [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 100, y1: y, y2: y }));
  const legend = series.map(({ label, tone, values }) => {
    const latest = values[values.length - 1];
    return el(`span.key.${tone}`, `${label} ${Number.isFinite(latest) ? format(latest) : "–"}`);
  });
  const frame = { class: "chart", viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title };
  return el(
    "figure",
    el("figcaption.row", el("b", title), ...legend),
    el(
      "div.plot",
      el("div.scale", ...[top, top / 2, 0].map((value) => el("span", format(value)))),
      svg("svg", frame, ...grid, ...lines),
      el("div.times", el("span", `${duration(span)} ago`), el("span", "now")),
    ),
  );
}

/** @param {"sets" | "routes"} kind @param {string} name @param {string} action @param {string} [question] */
function button(kind, name, action, question) {
  const element = el("button", action[0].toUpperCase() + action.slice(1).replace("-", " "));
  element.dataset.post = `${kind}/${encodeURIComponent(name)}/${action}`;
  element.dataset.what = `${element.textContent} ${name}`;
  if (question) element.dataset.question = question;
  return element;
}

// Figures

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

/** @param {Status} status */
function trafficOf(status) {
  /** @type {Record<string, number>} */
  const requests = { ...status.unrouted };
  for (const [reason, number] of status.routes.flatMap((route) => Object.entries(route.requests))) {
    requests[reason] = (requests[reason] ?? 0) + number;
  }
  const { missing = 0, cache_hit = 0, published = 0, ...forwards } = requests;
  // A refused write went nowhere.
  delete forwards.unrecorded;
  const cached = cache_hit + published;
  const [absent, forwarded] = [missing, sum(Object.values(forwards))];
  return { absent, cached, forwarded, forwards, total: absent + cached + forwarded };
}

/** @param {(sample: Sample) => number} counter */
function perSecond(counter) {
  return samples.map((sample, index) => {
    const before = samples[index - 1];
    return before ? (counter(sample) - counter(before)) / (sample.seconds - before.seconds) : NaN;
  });
}

/** @param {(KeySet | undefined)[]} history A set in each sample. */
function observedRates(history) {
  return history.map((set, index) => {
    const before = history[Math.max(0, index - RATE_WINDOW_SAMPLES)];
    if (!set || !before) return NaN;
    const wrong = set.false_positives - before.false_positives;
    return wrong / (wrong + set.negatives - before.negatives);
  });
}

// Sections

/** @param {Sample} sample */
function spared({ status, traffic }) {
  const { cache, upstreams } = status;
  const summary = el(
    "div",
    el("div.headline.good", percent((traffic.absent + traffic.cached) / traffic.total)),
    el("p.muted", traffic.total ? `of ${count(traffic.total)} requests never reached the service` : "No requests yet."),
    facts({
      "Answered as absent": count(traffic.absent),
      "From the cache": cache?.capacity_bytes
        ? `${count(traffic.cached)} (${count(cache.entries)} entries, ${bytes(cache.size_bytes)} of ${bytes(cache.capacity_bytes)})`
        : null,
      Forwarded: count(traffic.forwarded),
      Upstreams: `${upstreams.up} of ${upstreams.total} up`,
      Connections: count(status.connections),
    }),
    note("bad", upstreams.up < upstreams.total && `Upstreams down: ${upstreams.total - upstreams.up}.`),
    note("bad", status.unrecorded > 0 && `Writes refused, as they could not be recorded: ${count(status.unrecorded)}.`),
  );
  const rates = chart("Requests a second", short, [
    { label: "absent", tone: "good", values: perSecond((sample) => sample.traffic.absent) },
    { label: "cached", tone: "cached", values: perSecond((sample) => sample.traffic.cached) },
    { label: "forwarded", tone: "info", values: perSecond((sample) => sample.traffic.forwarded) },
  ]);
  return el("div.split", summary, rates);
}

/** @param {Sample} sample */
function right({ status, traffic }) {
  const checks = (traffic.forwards.audit ?? 0) + (traffic.forwards.observe ?? 0);
  const wrong = status.routes.filter((route) => route.audit_mismatches > 0);
  if (wrong.length) {
    const counts = wrong.map((route) => `${route.name} (${count(route.audit_mismatches)})`).join(", ");
    return el("div.row", badge("mismatches", "bad"), `The service has answered otherwise than bloomgate would have, on: ${counts}.`);
  }
  return checks
    ? el("div.row", badge("yes", "good"), `No mismatch. Answers checked against the service: ${count(checks)}.`)
    : el("div.row", badge("not checked yet"), "No answer has been checked against the service so far.");
}

/** @param {KeySet} set */
function sizing(set) {
  const { filter, target_false_positive_ratio: target } = set;
  if (!filter) return el("div.row", el("h3", set.name), badge("no filter yet"));
  const history = samples.map(({ status }) => status.sets.find(({ name }) => name === set.name));
  // A filter that is merely full is estimated at about its target, so leave room for noise.
  const isOver = filter.saturation_ratio > 1 || filter.estimated_false_positive_ratio > 1.2 * target;
  const [verdict, tone] = /** @type {[string, Tone]} */ (
    isOver ? ["resize now", "bad"] : filter.saturation_ratio > 0.9 ? ["nearly full", "warn"] : ["large enough", "good"]
  );
  const absentKeys = set.false_positives + set.negatives;
  const summary = el(
    "div",
    el("div.row", el("h3", set.name), badge(verdict, tone)),
    facts({
      "Observed rate": `${percent(set.false_positives / absentKeys)} (${count(set.false_positives)} of ${count(absentKeys)} misses)`,
      "Estimated rate": percent(filter.estimated_false_positive_ratio),
      "Target rate": percent(target),
      Saturation: `${percent(filter.saturation_ratio)} (${count(filter.keys)} keys)`,
      Size: `${bytes(filter.size_bytes)} for ${count(filter.capacity_keys)} keys`,
      Recommended: `${bytes(filter.recommended_size_bytes)} for ${count(filter.recommended_capacity_keys)} keys`,
    }),
    note("warn", isOver && `More misses reach the service than need to. Set capacity: ${filter.recommended_capacity_keys}, and see that max_memory allows it.`),
  );
  const rates = chart("False positives", percent, [
    { label: "observed lately", tone: "info", values: observedRates(history) },
    { label: "estimated", tone: "warn", values: history.map((past) => past?.filter?.estimated_false_positive_ratio ?? NaN) },
    { label: "target", tone: "plain", values: history.map((past) => past?.target_false_positive_ratio ?? NaN) },
  ]);
  return el("div.split", summary, rates);
}

/** @param {Sample} sample */
function reasons({ status, traffic }) {
  const items = Object.entries(traffic.forwards).map(([name, count]) => ({ name, count, hint: status.reasons[name] }));
  return ranking(items, "info", "Nothing has been forwarded.");
}

/** @param {KeySet} set */
function setCard(set) {
  const { name, filter, tracking, export: exported } = set;
  const writes = exported?.unsettled_writes ?? [];
  const actions = el(
    "div.row.actions",
    exported?.is_shrunk &&
      button("sets", name, "accept-export", `Accept the smaller export of ${name}? Keys that it lacks will be answered as absent.`),
    writes.length > 0 &&
      button("sets", name, "dismiss-writes", `Dismiss the unsettled writes of ${name}? A key that one of them created will be answered as absent until an export has it.`),
    button("sets", name, "rebuild"),
  );
  return el(
    "article",
    el("div.row", el("h3", name), badge(set.state), actions),
    facts({
      Source: set.source,
      Filter: filter && `${filter.kind}, match: ${set.match}, built ${duration(filter.age_seconds)} ago`,
      "Follows by": tracking && `${tracking.method.replace("_", " ").replace("wal", "WAL")}; a check takes ${(set.barrier_seconds * 1000).toFixed(1)} ms`,
      Scans: `${count(set.scans)} done, ${count(set.failed_scans)} failed${set.last_scan_seconds === null ? "" : `; the last took ${duration(set.last_scan_seconds)}`}`,
      Export: exported && `${count(exported.keys)} keys, ${duration(exported.age_seconds)} old; ${count(exported.learned_keys)} more from writes`,
    }),
    note("bad", set.scan_error && `The last scan failed: ${set.scan_error}`),
    note("bad", tracking?.change_log_fault && `The change log cannot be used: ${tracking.change_log_fault}`),
    note("warn", set.stale_because && `Misses are forwarded: ${set.stale_because}`),
    note("warn", exported?.is_shrunk && `The export has shrunk from ${count(exported.most_keys)} keys to ${count(exported.keys)}. The earlier keys are kept until you accept it.`),
    ...writes.map(({ request, is_open, advice }) =>
      note("warn", `${is_open ? "Open" : "Unsettled"} write ${request}${advice ? `: ${advice}` : ""}`),
    ),
    note("info", tracking?.advice && `Advice: ${tracking.advice}`),
  );
}

/** @param {Route} route */
function routeCard(route) {
  const { name, state, learning } = route;
  const actions = el("div.row.actions", button("routes", name, state === "paused" ? "resume" : "pause"), button("routes", name, "purge"));
  return el(
    "article",
    el("div.row", el("h3", name), badge(state), actions),
    facts({
      Path: route.path,
      Set: route.set,
      Requests: count(sum(Object.values(route.requests))),
    }),
    learning?.suspended_for_misses
      ? note("bad", `An audit failed. The route answers again once the service has confirmed ${count(learning.suspended_for_misses)} more misses.`)
      : null,
    learning?.trial_needs
      ? note("info", `The trial needs ${count(learning.trial_needs.misses)} more misses and ${count(learning.trial_needs.seconds)} more seconds.`)
      : null,
    ...route.causes.slice(0, MAX_RANKED).map(({ cause, name, share, fix }) =>
      note("warn", `${Math.round(share * 100)}% of recent misses: ${name ? `${name}: ` : ""}${cause}. Fix: ${fix}.`),
    ),
  );
}

/** @param {Status} status */
function missed({ most_missed, first_time_visitors }) {
  const column = (/** @type {string} */ title, /** @type {Ranked[] | undefined} */ items) =>
    el("div", el("h3", title), ranking(items?.slice(0, MAX_RANKED) ?? [], "good", items ? "No misses yet." : "Enter the admin token to see these."));
  return [
    column("Most-missed keys", most_missed?.keys),
    column("Clients that miss most", most_missed?.clients),
    el(
      "div",
      el("h3", "First-time visitors"),
      el("p.headline.info", count(first_time_visitors)),
      chart("Addresses a second", short, [
        { label: "new", tone: "info", values: perSecond(({ status }) => status.first_time_visitors) },
      ]),
    ),
  ];
}

/** @param {Sample} sample */
function render(sample) {
  const { status } = sample;
  const sections = {
    spared: [spared(sample)],
    right: [right(sample)],
    resize: status.sets.map(sizing),
    reasons: [reasons(sample)],
    sets: status.sets.map(setCard),
    routes: status.routes.map(routeCard),
    missed: missed(status),
  };
  byId("version").textContent = status.version;
  for (const [id, nodes] of Object.entries(sections)) {
    patch(byId(id), nodes.length ? nodes : [el("p.muted", "Nothing is configured.")]);
  }
}

// Talking to bloomgate

/** @param {string} path @param {string} method */
async function call(path, method = "GET") {
  const token = field("token").value.trim();
  const response = await fetch(path, {
    method,
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  if (!response.ok) throw new Error((await response.text()).trim() || `status ${response.status}`);
  return response;
}

/** @param {unknown} error */
function messageOf(error) {
  return error instanceof Error ? error.message : String(error);
}

/** @param {string | null} problem */
function showLink(problem) {
  const state = problem ? "offline" : "live";
  Object.assign(byId("link"), { textContent: state, className: `badge ${TONES[state]}` });
  Object.assign(byId("outage"), { textContent: problem, hidden: !problem });
  document.querySelector("main")?.classList.toggle("outdated", Boolean(problem));
}

async function poll() {
  try {
    /** @type {Status} */
    const status = await (await call("status")).json();
    const sample = { seconds: performance.now() / 1000, status, traffic: trafficOf(status) };
    // Counters that fall mean a restart, across which no rate can be told.
    const hasRestarted = sample.traffic.total < (samples.at(-1)?.traffic.total ?? 0);
    samples = [...(hasRestarted ? [] : samples), sample].slice(-MAX_SAMPLES);
    render(sample);
    showLink(null);
  } catch (error) {
    showLink(`Cannot read the status: ${messageOf(error)}`);
  }
  setTimeout(poll, POLL_MS);
}

let toastTimer = 0;

/** @param {Tone} tone @param {string} text */
function toast(tone, text) {
  const element = Object.assign(byId("toast"), { className: tone, textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = window.setTimeout(() => (element.hidden = true), TOAST_MS);
}

document.addEventListener("click", async ({ target }) => {
  const { post, what, question } = target instanceof HTMLElement ? target.dataset : /** @type {DOMStringMap} */ ({});
  if (!post || (question && !confirm(question))) return;
  try {
    await call(post, "POST");
    toast("good", `${what}: accepted.`);
  } catch (error) {
    toast("bad", `${what}: ${messageOf(error)}`);
  }
});

let latestQuestion = 0;

byId("explain").addEventListener("submit", async (event) => {
  event.preventDefault();
  const turn = ++latestQuestion;
  const [method, target] = [field("method").value, field("target").value.trim()];
  const query = `target=${encodeURIComponent(target)}&method=${method}`;
  let answer;
  try {
    /** @type {Explanation} */
    const { outcome, reason, explanation, route, set, key, detail } = await (await call(`explain?${query}`)).json();
    answer = [
      el("div.row", badge(outcome), el("b", reason)),
      el("p", explanation),
      facts({ Request: `${method} ${target}`, Route: route, Set: set, Key: key, Detail: detail }),
    ];
  } catch (error) {
    answer = [el("p.note.bad", `Cannot explain ${target}: ${messageOf(error)}`)];
  }
  if (turn === latestQuestion) byId("explanation").replaceChildren(...answer);
});

field("token").value = sessionStorage.getItem(TOKEN_KEY) ?? "";
field("token").addEventListener("input", () => sessionStorage.setItem(TOKEN_KEY, field("token").value));
poll();
