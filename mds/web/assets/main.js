// The token, and asking the MDS again and again.
import { byId, html, show } from "./dom.js";
import { showBadge, showJobs, showQuotas, showStatus, showVolumes } from "./panels.js";
import { showPlots } from "./plots.js";
import { stripesOf } from "./stripes.js";

const INTERVAL = 1000, PATIENCE = 10000, ROUNDS_BETWEEN_LISTS = 5, SECONDS_KEPT = 600;
const main = document.querySelector("main");

let status = null, seconds = [], minutes = [];
let round = 0, timer = null, asking = false;

class Refusal extends Error {}

async function get(path, query = {}) {
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, {
    headers: { Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem("token"))}` },
    signal: AbortSignal.timeout(PATIENCE),
  });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({ error: `status ${response.status}` }));
  throw response.status === 401 ? new Refusal(error) : new Error(error);
}

function plot() {
  const range = Number(byId("range").value);
  if (range > SECONDS_KEPT) showPlots(minutes, range, 60);
  else showPlots(seconds, range, 1);
}

async function refresh() {
  const after = seconds.at(-1)?.time_ms ?? 0;
  const [current, history, jobs] =
    await Promise.all([get("status"), get("history", { after }), get("jobs")]);
  status = current;
  seconds = seconds.concat(history.samples).slice(-SECONDS_KEPT);
  main.hidden = false;
  showStatus(status);
  showJobs(jobs);
  if (round++ % ROUNDS_BETWEEN_LISTS === 0) {
    showVolumes(await get("volumes"));
    showQuotas(await get("quotas"));
    if (Number(byId("range").value) > SECONDS_KEPT)
      minutes = (await get("history", { step: 60 })).samples;
  }
  plot();
}

function showContact(failure) {
  byId("contact").hidden = !failure;
  main.classList.toggle("stale", Boolean(failure));
  if (!failure) return;
  showBadge("critical", "No contact");
  byId("contact").textContent = `The MDS does not answer (${failure.message}). ` +
    "Start it, or open its standby's dashboard. This page keeps trying.";
}

function askForToken(why) {
  sessionStorage.removeItem("token");
  main.hidden = true;
  byId("login").hidden = false;
  byId("refused").textContent = why;
  showContact(null);
  showBadge("", "");
}

async function poll() {
  clearTimeout(timer);
  if (asking || document.hidden || !sessionStorage.getItem("token")) return;
  const began = performance.now();
  asking = true;
  try {
    await refresh();
    showContact(null);
  } catch (failure) {
    if (failure instanceof Refusal) askForToken("The MDS refused the last one.");
    else showContact(failure);
  }
  asking = false;
  // A large cluster, which takes longer to report on, is asked less often.
  timer = setTimeout(poll, Math.min(Math.max(INTERVAL, 4 * (performance.now() - began)), PATIENCE));
}

function start(token) {
  if (!token) return askForToken("");
  sessionStorage.setItem("token", token.trim());
  byId("login").hidden = true;
  round = 0;
  return poll();
}

// A browser sends no fragment to any server. It is taken out of the address bar and the history.
function startFromAddress() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  start(token ?? sessionStorage.getItem("token"));
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  start(byId("token").value);
  byId("token").value = "";
});
byId("lookup").addEventListener("submit", async (event) => {
  event.preventDefault();
  const answer = await get("layout", { path: byId("path").value })
    .then(stripesOf, (failure) => html("p", { class: "bad" }, failure.message));
  show(byId("stripes"), answer);
});
byId("range").addEventListener("change", () => {
  round = 0;
  poll();
});
byId("filter").addEventListener("input", () => showStatus(status));
document.addEventListener("visibilitychange", poll);
window.addEventListener("hashchange", startFromAddress);
window.addEventListener("resize", () => status && plot());
startFromAddress();
