// Draws the events that report/html/timeline.py packed. Times are nanoseconds from the first event.
const trace = JSON.parse(document.getElementById("events").textContent);
const canvas = document.querySelector("#timeline canvas"), pen = canvas.getContext("2d");
const tip = document.getElementById("tip");
const STRIP = 26, RULER = 30, ROW = 22, LANE_GAP = 14, MARGIN = 14, NARROWEST_NS = 50, NO_LINK = -1;
const KINDS = { kernel: "Kernels", copy: "Copies", call: "API calls", range: "Ranges", operator: "Operators", line: "Python lines", backward_line: "Backward of" };
const FONT = getComputedStyle(canvas).fontFamily, SPAN = Math.max(trace.span, NARROWEST_NS);
const WAITS = trace.labels.map(([name]) => /Synchronize|WaitEvent/.test(name));

let height = STRIP + RULER + LANE_GAP / 2;
const rows = trace.lanes.flatMap((lane) => {
  lane.top = height;
  height += lane.rows.length * ROW + LANE_GAP;
  return lane.rows.map((row, depth) => unpack(row, lane, lane.top + depth * ROW));
});
let view = [0, SPAN], width = 0, gutter = 0, colours = {}, matches = null, drag = null, isQueued = false;
let selected = null, partners = []; // events, each as { row, index }

// A timeline that an earlier chisel packed has no links, owners or pauses.
function unpack({ events, merged, links: steps = [] }, { kind, owner = [] }, top) {
  const count = events.length / 3;
  const starts = new Float64Array(count), ends = new Float64Array(count), labels = new Int32Array(count);
  for (let i = 0, now = 0; i < count; i++) {
    starts[i] = now += events[3 * i];
    ends[i] = now += events[3 * i + 1];
    labels[i] = events[3 * i + 2];
  }
  let link = 0;
  return { kind, owner, top, starts, ends, labels, merged, links: steps.map((step) => (link += step)) };
}

const plotWidth = () => Math.max(1, width - gutter - MARGIN);
const xOf = (time, [from, to] = view) => gutter + ((time - from) / (to - from)) * plotWidth();
const timeAt = (x, [from, to] = view) => from + ((x - gutter) / plotWidth()) * (to - from);
const clamp = (value, lowest, highest) => Math.min(Math.max(value, lowest), highest);

// With as many decimals as tell two times apart that differ by `step`.
function duration(ns, step = ns / 100, scale = ns) {
  const power = clamp(Math.floor(Math.log10(scale || 1) / 3), 0, 3), unit = 1000 ** power;
  const decimals = clamp(Math.ceil(-Math.log10((step || 1) / unit) - 1e-9), 0, 3 * power);
  return `${(ns / unit).toFixed(decimals)} ${["ns", "us", "ms", "s"][power]}`;
}

function firstEndingAfter(row, time) {
  let low = 0, high = row.ends.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (row.ends[middle] < time) low = middle + 1; else high = middle;
  }
  return low;
}

function colourOf(row, label) {
  if (row.kind === "kernel") return colours[`c${trace.labels[label][2]}`];
  return colours[row.kind === "call" && WAITS[label] ? "wait" : row.kind];
}

function fill(colour, alpha, x, y, w, h) {
  pen.globalAlpha = alpha;
  pen.fillStyle = colour;
  pen.fillRect(x, y, w, h);
  pen.globalAlpha = 1;
}

function write(words, x, y, colour, room = Infinity, font = `11px ${FONT}`) {
  pen.font = font;
  pen.fillStyle = colour;
  const needed = pen.measureText(words).width;
  if (needed > room) words = words.slice(0, Math.max(0, Math.floor((words.length * room) / needed) - 2)) + "\u2026";
  pen.fillText(words, x, y, Math.min(room, 1e4));
}

// Events thinner than a pixel share one column, which is the stronger the busier it is.
function drawRow(row, range, top, tall, isNamed) {
  let column = -1, covered = 0, longest = 0, chosen = 0;
  const strength = (label, share) => (matches && !matches[label] ? 0.12 : 0.4 + 0.6 * Math.min(1, share));
  const flush = () => column >= 0 && fill(colourOf(row, chosen), strength(chosen, covered), column, top, 1, tall);
  for (let i = firstEndingAfter(row, range[0]); i < row.starts.length && row.starts[i] <= range[1]; i++) {
    const left = Math.max(gutter, xOf(row.starts[i], range)), label = row.labels[i], merged = row.merged[i];
    const wide = Math.min(width - MARGIN, xOf(row.ends[i], range)) - left;
    const busy = merged ? merged[1] / (row.ends[i] - row.starts[i] || 1) : 1;
    if (wide >= 1) {
      fill(colourOf(row, label), strength(label, busy), left, top, wide > 4 ? wide - 0.5 : wide, tall);
      if (isNamed && wide > 36 && (!matches || matches[label])) {
        write(merged ? `${merged[0]} events` : trace.labels[label][0], left + 5, top + tall / 2 + 4, "#10151c", wide - 9);
      }
      continue;
    }
    if (Math.floor(left) !== column) {
      flush();
      [column, covered, longest] = [Math.floor(left), 0, -1];
    }
    covered += wide * busy;
    const weight = wide + (matches?.[label] ? 1 : 0);
    if (weight > longest) [longest, chosen] = [weight, label];
  }
  flush();
}

function drawStrip() {
  const whole = [0, SPAN], [left, right] = (drag?.selection ?? view).map((time) => xOf(time, whole));
  write("Overview", MARGIN, STRIP / 2 + 4, colours.soft);
  fill(colours.well, 1, gutter, 0, plotWidth(), STRIP);
  for (const row of rows) {
    if (row.kind === "kernel") drawRow(row, whole, 5, 11, false);
    if (row.kind === "copy") drawRow(row, whole, 17, 4, false);
  }
  fill(colours.accent, 0.12, left, 0, right - left, STRIP);
  pen.strokeStyle = colours.accent;
  pen.strokeRect(left, 0.5, Math.max(1, right - left), STRIP - 1);
}

function drawRuler() {
  const rough = ((view[1] - view[0]) * 100) / plotWidth(), power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
  for (let time = Math.ceil(view[0] / step) * step; time <= view[1]; time += step) {
    const x = Math.round(xOf(time));
    fill(colours.rule, 0.7, x, STRIP + 8, 1, height);
    if (x < width - 80) write(duration(time, step, view[1]), x + 5, STRIP + 19, colours.soft);
  }
}

function drawSteady() {
  const edges = [trace.steady[0], ...(trace.pauses ?? []).flat(), trace.steady[1]];
  for (let i = 0; i < edges.length; i += 2) {
    const [left, right] = edges.slice(i, i + 2).map((time) => clamp(xOf(time), gutter, width - MARGIN));
    if (right <= left) continue;
    fill(colours.good, 0.06, left, STRIP + RULER - 3, right - left, height);
    fill(colours.good, 0.9, left, STRIP + RULER - 4, Math.max(1, right - left), 2);
  }
  write("Steady state", MARGIN + 18, STRIP + 19, colours.soft);
  fill(colours.good, 0.9, MARGIN, STRIP + 14, 12, 2);
}

function draw() {
  isQueued = false;
  pen.clearRect(0, 0, width, height);
  drawStrip();
  drawRuler();
  if (trace.steady) drawSteady();
  for (const lane of trace.lanes) {
    fill(colours.rule, 1, 0, lane.top + lane.rows.length * ROW + LANE_GAP / 2 - 1, width, lane === trace.lanes.at(-1) ? 0 : 1);
    write(KINDS[lane.kind], MARGIN, lane.top + 8, colours.ink, gutter - 20, `500 12px ${FONT}`);
    write(lane.title, MARGIN, lane.top + 21, colours.soft, gutter - 20, `10px ${FONT}`);
  }
  for (const row of rows) drawRow(row, view, row.top, ROW - 2, true);
  if (selected) drawSelection();
}

// Outlines the selected event and its partners, with an arrow from the call to the GPU's work.
function drawSelection() {
  pen.save();
  pen.beginPath();
  pen.rect(gutter, STRIP, plotWidth(), height);
  pen.clip();
  pen.strokeStyle = pen.fillStyle = colours.ink;
  const start = ({ row, index }) => [xOf(row.starts[index]), row.top + ROW / 2];
  for (const event of [selected, ...partners]) {
    const [left] = start(event), wide = xOf(event.row.ends[event.index]) - left;
    pen.strokeRect(left - 0.5, event.row.top - 0.5, Math.max(wide, 1) + 1, ROW - 1);
    if (event === selected) continue;
    const [from, to] = (selected.row.kind === "call" ? [selected, event] : [event, selected]).map(start);
    const angle = Math.atan2(to[1] - from[1], to[0] - from[0]);
    pen.stroke(new Path2D(`M${from} L${to}`));
    const barbs = [-0.4, 0.4].map((turn) => [to[0] - 8 * Math.cos(angle + turn), to[1] - 8 * Math.sin(angle + turn)]);
    pen.fill(new Path2D(`M${to} L${barbs[0]} L${barbs[1]} Z`));
  }
  pen.restore();
}

function redraw() {
  if (!isQueued) requestAnimationFrame(draw);
  isQueued = true;
}

function show(from, to) {
  const length = clamp(to - from, NARROWEST_NS, SPAN), start = clamp((from + to - length) / 2, 0, SPAN - length);
  view = [start, start + length];
  [canvas.dataset.fromNs, canvas.dataset.toNs] = view;
  document.getElementById("visible").value = `${duration(length)} of ${duration(SPAN)}`;
  redraw();
}

const frame = ([from, to], room = 0.03) => show(from - (to - from) * room, to + (to - from) * room);
const pan = (share) => show(...view.map((time) => time + share * (view[1] - view[0])));

function zoom(factor, around = (view[0] + view[1]) / 2) {
  factor = Math.max(factor, NARROWEST_NS / (view[1] - view[0]));
  show(...view.map((time) => around + (time - around) * factor));
}

function eventAt(x, y) {
  const row = rows.find(({ top }) => y >= top && y < top + ROW);
  if (!row || x < gutter) return null;
  const time = timeAt(x), next = firstEndingAfter(row, time);
  const distance = (i) => (i in row.starts ? Math.max(row.starts[i] - time, time - row.ends[i], 0) : Infinity);
  const index = distance(next - 1) < distance(next) ? next - 1 : next;
  return distance(index) <= timeAt(x + 3) - time ? { row, index } : null;
}

function describe(pointer) {
  const found = eventAt(pointer.offsetX, pointer.offsetY);
  tip.hidden = !found;
  if (!found) return;
  const { row, index } = found, [name, facts] = trace.labels[row.labels[index]], merged = row.merged[index];
  const length = row.ends[index] - row.starts[index];
  const when = `${duration(length)}, at ${duration(row.starts[index], length / 10)}`;
  const lines = [["code", name], ["div", when], ["small", merged ? `The longest of ${merged[0]} merged events, which took ${duration(merged[1])}` : facts]];
  tip.replaceChildren(...lines.map(([tag, textContent]) => Object.assign(document.createElement(tag), { textContent })));
  tip.style.left = "0";
  tip.style.left = `${clamp(pointer.clientX + 14, 0, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${Math.min(pointer.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
}

const nameOf = ({ row, index }) => trace.labels[row.labels[index]][0];
const startOf = ({ row, index }) => row.starts[index];
const lengthOf = ({ row, index }) => row.ends[index] - row.starts[index];

// The call that launched a kernel or a copy, or the work that a call launched.
function partnersOf({ row, index }) {
  const link = row.links[index] ?? NO_LINK;
  if (link === NO_LINK) return [];
  const others = rows.filter((other) => other.owner[0] === row.owner[0] && (other.kind === "call") !== (row.kind === "call"));
  return others.flatMap((other) => other.links.flatMap((own, at) => (own === link ? [{ row: other, index: at }] : [])));
}

// The events of these kinds that were open on a call's thread, from the outermost in.
function around(call, ...kinds) {
  const [process, thread] = call.row.owner, time = startOf(call);
  const isOwn = ({ kind, owner }) => kinds.includes(kind) && thread && owner[0] === process && owner[1] === thread;
  const open = rows.filter(isOwn).map((row) => ({ row, index: firstEndingAfter(row, time + 1) }));
  return open.filter((event) => startOf(event) <= time && !event.row.merged[event.index]).sort((a, b) => lengthOf(b) - lengthOf(a));
}

function select(event) {
  [selected, partners] = [event, event ? partnersOf(event) : []];
  const panel = document.getElementById("selected");
  panel.hidden = !event;
  redraw();
  if (!event) return;
  const { kind, merged } = event.row, isWork = kind === "kernel" || kind === "copy";
  const brief = (one) => `${nameOf(one)}, ${duration(lengthOf(one))}`, call = kind === "call" ? event : partners[0];
  const launch = call && `${nameOf(call)}, ${duration(Math.max(0, startOf(event) - startOf(call)))} before it began`;
  const facts = [["Selected", merged[event.index] ? `${merged[event.index][0]} merged events` : brief(event)]];
  if (isWork) facts.push(["Launched by", launch ?? "a call that this page does not hold"]);
  else if (partners.length) facts.push(["Launched", partners.length > 3 ? `${partners.length} kernels and copies` : partners.map(brief).join("; ")]);
  for (const [title, ...kinds] of [["Inside", "range", "operator"], ["Python line", "line"], ["Backward of", "backward_line"]]) {
    const open = call ? around(call, ...kinds) : [];
    if (open.length) facts.push([title, open.map(nameOf).join(" \u203a ")]);
  }
  const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  panel.replaceChildren(...facts.flatMap(([title, words]) => [element("dt", title), element("dd", words)]));
}

// Moves the selection along its row, or to the nearest event of another row.
function moveSelection(along, across) {
  const row = rows[clamp(selected ? rows.indexOf(selected.row) + across : 0, 0, rows.length - 1)];
  const index = row === selected?.row ? selected.index + along : firstEndingAfter(row, selected ? startOf(selected) : view[0]);
  select({ row, index: clamp(index, 0, row.starts.length - 1) });
  const start = startOf(selected), half = (view[1] - view[0]) / 2;
  if (start + lengthOf(selected) < view[0] || start > view[1]) show(start - half, start + half);
}

function* highlighted() {
  for (const row of matches ? rows : []) {
    for (let index = 0; index < row.labels.length; index++) if (matches[row.labels[index]]) yield { row, index };
  }
}

function nextHighlighted() {
  const found = [...highlighted()].sort((a, b) => startOf(a) - startOf(b));
  const at = found.findIndex(({ row, index }) => row === selected?.row && index === selected.index);
  const event = at >= 0 ? found[(at + 1) % found.length] : found.find((one) => startOf(one) >= view[0]) ?? found[0];
  if (!event) return;
  select(event);
  frame([startOf(event), startOf(event) + lengthOf(event)], 3);
}

canvas.addEventListener("pointerdown", (pointer) => {
  if (pointer.button) return;
  canvas.setPointerCapture(pointer.pointerId);
  drag = { x: pointer.offsetX, view, isOnStrip: pointer.offsetY < STRIP };
  tip.hidden = true;
});
canvas.addEventListener("pointermove", (pointer) => {
  if (!drag) return describe(pointer);
  if (drag.isOnStrip) {
    drag.selection = [drag.x, pointer.offsetX].map((x) => clamp(timeAt(x, [0, SPAN]), 0, SPAN)).sort((a, b) => a - b);
    return redraw();
  }
  const shift = timeAt(drag.x, drag.view) - timeAt(pointer.offsetX, drag.view);
  show(drag.view[0] + shift, drag.view[1] + shift);
});
canvas.addEventListener("pointerup", (pointer) => {
  const ended = drag;
  drag = null;
  if (!ended) return;
  if (!ended.isOnStrip) return Math.abs(pointer.offsetX - ended.x) <= 2 && select(eventAt(pointer.offsetX, pointer.offsetY));
  if (ended.selection && Math.abs(pointer.offsetX - ended.x) > 2) return show(...ended.selection);
  const middle = timeAt(ended.x, [0, SPAN]), half = (view[1] - view[0]) / 2;
  show(middle - half, middle + half);
});
canvas.addEventListener("pointercancel", () => { drag = null; });
canvas.addEventListener("pointerleave", () => { tip.hidden = true; });
canvas.addEventListener("dblclick", ({ offsetX, offsetY }) => {
  const found = eventAt(offsetX, offsetY);
  if (found) frame([found.row.starts[found.index], found.row.ends[found.index]], 1);
  else zoom(0.25, timeAt(offsetX));
});
// A plain wheel scrolls the page. A touchpad's pinch arrives as the wheel with Ctrl.
canvas.addEventListener("wheel", (wheel) => {
  if (wheel.ctrlKey || wheel.metaKey) zoom(Math.exp(clamp(wheel.deltaY, -40, 40) / 100), timeAt(wheel.offsetX));
  else if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) pan(wheel.deltaX / plotWidth());
  else return;
  tip.hidden = true;
  wheel.preventDefault();
}, { passive: false });

const actions = {
  all: () => show(0, SPAN), steady: () => frame(trace.steady), exact: () => show(...trace.exact),
  in: () => zoom(0.5), out: () => zoom(2), left: () => pan(-0.2), right: () => pan(0.2),
  earlier: () => moveSelection(-1, 0), later: () => moveSelection(1, 0), up: () => moveSelection(0, -1), down: () => moveSelection(0, 1),
  clear: () => select(null),
};
const KEYS = {
  w: "in", "+": "in", s: "out", "-": "out", a: "left", ArrowLeft: "left", d: "right", ArrowRight: "right",
  j: "earlier", k: "later", ArrowUp: "up", ArrowDown: "down", Escape: "clear",
};
canvas.addEventListener("keydown", (press) => {
  if (!KEYS[press.key] || press.ctrlKey || press.metaKey || press.altKey) return;
  press.preventDefault();
  actions[KEYS[press.key]]();
});
for (const button of document.querySelectorAll("[data-view]")) button.addEventListener("click", actions[button.dataset.view]);
const highlight = document.getElementById("highlight"), nextButton = document.getElementById("next");
highlight.addEventListener("input", () => {
  const wanted = highlight.value.toLowerCase();
  matches = wanted ? trace.labels.map(([name, , , whole]) => (whole || name).toLowerCase().includes(wanted)) : null;
  const count = [...highlighted()].length, counted = count ? `${count.toLocaleString("en")} drawn` : "No match";
  document.getElementById("matches").value = wanted && counted;
  nextButton.disabled = !count;
  redraw();
});
highlight.addEventListener("keydown", ({ key }) => key === "Enter" && nextHighlighted());
nextButton.addEventListener("click", nextHighlighted);

function restyle() {
  // A canvas cannot resolve light-dark(), but an element's computed colour has.
  for (const name of "ink soft rule well accent good copy call wait range operator line backward_line c0 c1 c2 c3 c4 c5 c6 c7 c8".split(" ")) {
    canvas.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(canvas).color;
  }
  width = canvas.clientWidth;
  gutter = Math.min(trace.lanes.some((lane) => lane.title.length > 22) ? 190 : 130, width / 3);
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  draw();
}
addEventListener("theme", restyle);
addEventListener("resize", restyle);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", restyle);
actions[trace.steady ? "steady" : "all"]();
restyle();
