"use strict";

const REFRESH_MS = 2000;
// In the order in which the machines are shown.
const PHASES = {
  stuck: "stuck",
  booting: "booting",
  maintenance: "in maintenance mode",
  unseen: "not seen yet",
  installed: "installed",
  unlisted: "not listed",
};
const ORDER = Object.keys(PHASES);

// A string becomes a text node, so nothing from the network is ever read as HTML.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

// The server's clock is used for both, because the browser's may differ.
function ago(time, now) {
  const seconds = Math.max(0, (Date.parse(now) - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

function card(machine, now) {
  const { node, mac, uuid, hostname, address, phase, stages, lastEvent, problem } = machine;
  const facts = [node && (mac ?? uuid), address, hostname].filter(Boolean).join(" · ");
  const last = lastEvent && (problem?.event === lastEvent.event ? lastEvent.event : lastEvent.detail);
  return element("article", phase,
    element("header", "", element("h2", "", node ?? mac), element("span", "phase", PHASES[phase])),
    facts && element("p", "quiet", facts),
    stages.length && element("ol", "", ...stages.map((stage) => element("li", "", stage.event))),
    problem && element("p", "problem", problem.detail),
    last && element("p", "quiet", `${ago(lastEvent.time, now)}: ${last}`));
}

// Only what differs is replaced, so that selected text survives a refresh.
function update(id, children) {
  const parent = document.getElementById(id);
  const patch = (old, fresh) => {
    if (old.isEqualNode(fresh)) return;
    const isAlike = old.nodeName === fresh.nodeName && old.className === fresh.className;
    if (!isAlike || !old.hasChildNodes() || old.childNodes.length !== fresh.childNodes.length) return old.replaceWith(fresh);
    [...fresh.childNodes].forEach((child, at) => patch(old.childNodes[at], child));
  };
  if (parent.children.length !== children.length) return parent.replaceChildren(...children);
  children.forEach((child, at) => patch(parent.children[at], child));
}

function alertWith(id, text) {
  const node = document.getElementById(id);
  node.hidden = !text;
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

function show({ time, version, started, interface: name, address, dhcp, lastReload, machines }) {
  document.getElementById("server").textContent =
    `${name} at ${address} · DHCP ${dhcp} · started ${ago(started, time)} · version ${version}`;
  alertWith("reload", lastReload?.error && `The last edit was not accepted, so the earlier project is still served. ${lastReload.error}`);
  const counts = ORDER.map((phase) => [phase, machines.filter((machine) => machine.phase === phase).length]);
  update("counts", counts.filter(([, count]) => count).map(([phase, count]) => element("li", phase, `${count} ${PHASES[phase]}`)));
  machines.sort((one, other) => ORDER.indexOf(one.phase) - ORDER.indexOf(other.phase));
  const cards = machines.map((machine) => card(machine, time));
  update("machines", cards.length ? cards : [element("p", "quiet", "No machine has asked to boot yet.")]);
}

async function refresh() {
  try {
    const reply = await fetch("status.json", { signal: AbortSignal.timeout(5000) });
    show(await reply.json());
    alertWith("offline", "");
  } catch {
    alertWith("offline", "The server does not answer. This page shows what it last said, and keeps trying.");
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
