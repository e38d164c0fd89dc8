// The health of the cluster, and its tables.
import { bar, byId, html, note, show, span, table } from "./dom.js";
import { bandwidth, bytes, count, duration, frequency, milliseconds, plural } from "./format.js";

const MOST_PROBLEMS = 20, MOST_TARGETS = 100, MOST_ROWS = 12;
const STYLES = { up: "good", ok: "good", down: "bad", failed: "bad", failing: "bad",
  unknown: "quiet", drained: "quiet" };

const state = (name) => span(STYLES[name] ?? "warning", name);
const more = (total, shown, advice) =>
  total > shown ? note(`${total - shown} more are not shown. ${advice}`) : null;

function usage(used, limit, format) {
  if (!limit) return format(used);
  return [bar(used / limit), `${format(used)} of ${format(limit)}`];
}

const space = (of) => usage(of.used_bytes, of.used_bytes + of.available_bytes, bytes);

export function showBadge(style, text) {
  byId("health").className = `badge ${style}`;
  byId("health").textContent = text;
}

function showHealth({ fsname, problems, osts, clients, version }) {
  const worst = problems[0]?.severity;
  showBadge(worst ?? "good", worst ? plural(problems.length, "problem") : "Healthy");
  document.title = `${worst ? "(!) " : ""}${fsname} – Sheen`;
  byId("fsname").textContent = fsname;
  byId("summary").textContent =
    `${plural(osts.length, "OST")} · ${plural(clients, "client")} · version ${version}`;
  show(byId("problems"),
    problems.slice(0, MOST_PROBLEMS).map(({ severity, text, advice }) =>
      html("p", { class: `problem ${severity}` }, html("b", {}, text), " ", span("", advice))),
    more(problems.length, MOST_PROBLEMS, "/api/v1/status has them all."));
}

function showRebuild(rebuild) {
  const { running, bytes_done: done, bytes_left: left, seconds_left: seconds } = rebuild;
  const files = rebuild.degraded_files + rebuild.moving_files;
  byId("rebuild").hidden = !running && !files;
  show(byId("rebuild").lastChild, bar(done / Math.max(done + left, 1), "good"),
    html("p", {}, `${running ? "Running" : "Waiting"}: ${bytes(done)} done, ` +
      `${bytes(left)} left in ${plural(files, "file")}` +
      (seconds === null ? "." : `, about ${duration(seconds)} to go.`)));
}

function railCell({ rails, nids }) {
  if (!rails.length) return span("quiet", nids);
  return rails.map((rail) => html("div", {
    title: `${bytes(rail.received_bytes)} received, ${bytes(rail.sent_bytes)} sent` },
  span(rail.up ? "good" : "bad", rail.up ? "● " : "no link: "), rail.nid,
  span("quiet", ` ${plural(rail.connections, "peer")}`)));
}

function driveCell({ health, smart, model }) {
  return html("span", { title: model ?? "" }, state(health),
    smart ? ` ${smart.temperature} °C, ${smart.percentage_used}% worn` : null);
}

function showTargets(status) {
  const drives = new Map(status.drives.map((drive) => [drive.target, drive]));
  const wanted = byId("filter").value.toLowerCase();
  const isWell = (target) => target.state === "up" && target.rails.every((rail) => rail.up) &&
    drives.get(target.name).health === "ok";
  const all = [{ domain: "", pools: [], index: -1, ...status.mdt }, ...status.osts]
    .filter(({ name, domain, pools }) =>
      [name, domain, ...pools].some((word) => word.toLowerCase().includes(wanted)))
    .sort((a, b) => isWell(a) - isWell(b) || a.index - b.index);
  const load = (field, format) => (target) => format(target.load?.[field] ?? null);

  show(byId("targets"), table([
    ["Target", (target) => target.name],
    ["State", (target) => state(target.state)],
    ["Used", space],
    ["Read", load("read_bytes", bandwidth), "number"],
    ["Written", load("written_bytes", bandwidth), "number"],
    ["A read", load("read_ms", milliseconds), "number"],
    ["A write", load("write_ms", milliseconds), "number"],
    ["Drive", (target) => driveCell(drives.get(target.name))],
    ["Pools", (target) => target.pools.join(", ")],
    ["Domain", (target) => target.domain],
    ["Rails", railCell],
  ], all.slice(0, MOST_TARGETS), "No target matches."),
  more(all.length, MOST_TARGETS, "Those with trouble come first; the filter finds others."));
}

function forecast({ growth_bytes: growth, seconds_until_full: left, observed_seconds: seen }) {
  if (growth === null) return span("quiet", "too early to tell");
  const basis = span("quiet", ` by the last ${duration(seen)}`);
  if (left === null) return ["not growing", basis];
  return [left > 1e9 ? "in decades" : `in ${duration(left)}`, basis];
}

export function showStatus(status) {
  showHealth(status);
  showRebuild(status.rebuild);
  showTargets(status);
  show(byId("pools"), table([
    ["Pool", (pool) => pool.name ?? span("quiet", "all OSTs")],
    ["Used", space],
    ["Full", forecast],
  ], status.pools));
}

export function showJobs({ jobs }) {
  const name = (job) => job.job ?? span("quiet", job.user === null ? "all others" : "no job");
  show(byId("jobs"), table([
    ["Job", (job) => [name(job), job.capped ? span("warning", " capped") : null]],
    ["User", (job) => job.user],
    ["Volume", (job) => job.volume],
    ["Read", (job) => bandwidth(job.read_bytes), "number"],
    ["Written", (job) => bandwidth(job.written_bytes), "number"],
    ["Metadata", (job) => frequency(job.operations), "number"],
    ["Queued", (job) => milliseconds(job.queued_ms), "number"],
  ], jobs.slice(0, MOST_ROWS), "Nobody is asking anything of the servers."),
  more(jobs.length, MOST_ROWS, "See 'sheen top'."));
}

export function showVolumes({ volumes, next }) {
  show(byId("volumes"), table([
    ["", (volume) => volume.number],
    ["Path", (volume) => [volume.path, volume.restoring ? span("warning", " restoring") : null]],
    ["Used", (volume) => usage(volume.used_bytes, volume.size, bytes)],
    ["Files", (volume) => count(volume.used_files), "number"],
    ["Snapshots", (volume) => volume.snapshots, "number"],
  ], volumes), next === null ? null : note("There are more. See 'sheen volume list'."));
}

export function showQuotas({ quotas, total }) {
  const gauge = ({ used, soft, hard, grace_left: left }, format) => [
    usage(used, soft || hard, format),
    left === null ? null : span("bad", left ? ` ${duration(left)} of grace` : " grace is over"),
  ].flat();
  show(byId("quotas"), table([
    ["Account", (quota) => `${quota.kind} ${quota.id}`],
    ["Volume", (quota) => quota.volume],
    ["Bytes", (quota) => gauge(quota.bytes, bytes)],
    ["Files", (quota) => gauge(quota.files, count)],
  ], quotas.slice(0, MOST_ROWS), "There are none. 'sheen setquota' sets them."),
  more(total, MOST_ROWS, "See 'sheen quota -a'."));
}
