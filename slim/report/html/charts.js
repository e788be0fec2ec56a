// Draws each figure's data with Plotly. What the pointer can reach, a control below it reaches by keyboard.
"use strict";

const SERIES_COLORS = 6;
const LISTED_TENSORS = 3;
const LISTED_MODULES = 200;
const SHOWN_STEPS = 240;
const OVERVIEW_POINTS = 600;

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const seriesColor = (index) => color(`series-${index % SERIES_COLORS}`);
// Plotly reads labels as a subset of HTML, and as TeX between dollar signs.
const literal = (text) => text.replace(/[&<>$%]/g, (mark) => `&#${mark.charCodeAt()};`);
const clipped = (text, width) => (text.length > width ? `…${text.slice(1 - width)}` : text);
const axis = (settings) => ({ gridcolor: color("line"), zeroline: false, automargin: true, ...settings });

// Draws now and after each change of theme. `figure` returns the traces and the layout.
function plot(target, figure) {
  const draw = () => {
    const [traces, layout] = figure();
    const frame = {
      font: { family: getComputedStyle(target).fontFamily, size: 12, color: color("muted") },
      hoverlabel: { bgcolor: color("card"), bordercolor: color("line"), font: { color: color("text") } },
      paper_bgcolor: color("card"),
      plot_bgcolor: color("card"),
      margin: { l: 0, r: 0, t: 0, b: 0 },
      showlegend: false,
      uirevision: true,
    };
    Plotly.react(target, traces, { ...frame, ...layout }, { displayModeBar: false, responsive: true });
  };
  document.addEventListener("theme", draw);
  draw();
  return draw;
}

function treemap(target, { tiles }) {
  const paths = [];
  const shades = [];
  const parents = new Set(tiles.slice(1).map(([, parent]) => parent));
  // A module that holds nearly everything is only a frame; colour tells apart what is in it.
  const isFrame = (index) => parents.has(index) && tiles[index][2] > 0.8 * tiles[0][2];
  tiles.forEach(([label, parent], index) => {
    paths.push(parent > 0 ? `${paths[parent]}/${label}` : label);
    shades.push(parent < 0 || isFrame(parent) ? index + SERIES_COLORS - 1 : shades[parent]);
  });
  const modules = [...parents].slice(0, LISTED_MODULES);
  const options = modules.map((index) => new Option(`${clipped(paths[index], 80)} (${tiles[index][3]})`, index));
  const choice = element("select", {}, ...options);
  let level = "0";

  const draw = plot(target, () => [
    [
      {
        type: "treemap",
        branchvalues: "total",
        maxdepth: tiles.length > 600 ? 3 : 6,
        level,
        ids: tiles.map((_, index) => String(index)),
        parents: tiles.map(([, parent]) => (parent < 0 ? "" : String(parent))),
        labels: tiles.map(([label]) => literal(clipped(label, 40))),
        values: tiles.map((tile) => tile[2]),
        text: tiles.map((tile) => tile[3]),
        customdata: paths.map((path) => literal(clipped(path, 100))),
        hovertemplate: "%{customdata}<br><b>%{text}</b>, %{percentRoot:.1%} of all<extra></extra>",
        textinfo: "label+text",
        textfont: { color: color("text") },
        marker: {
          colors: shades.map((shade, index) => (isFrame(index) ? color("page") : color(`tile-${shade % SERIES_COLORS}`))),
          line: { color: color("card"), width: 1.5 },
          pad: { t: 22, l: 4, r: 4, b: 4 },
          cornerradius: 4,
        },
        pathbar: { visible: false },
      },
    ],
    { height: 340, uniformtext: { minsize: 10, mode: "hide" }, uirevision: level },
  ]);
  choice.onchange = () => {
    level = choice.value;
    draw();
  };
  target.on("plotly_treemapclick", ({ nextLevel }) => {
    choice.value = level = nextLevel ?? "0";
  });
  return modules.length > 1 ? [element("label", { className: "controls" }, "Module", choice)] : [];
}

// One outline per colour holds all its blocks, which is far quicker than a shape for each.
function arenaTraces(blocks, from, to) {
  const traces = Array.from({ length: SERIES_COLORS }, (_, shade) => ({
    x: [],
    y: [],
    name: "Tensors, at their offsets in the arena",
    showlegend: shade === 0,
    mode: "lines",
    fill: "toself",
    fillcolor: color(`tile-${shade}`),
    line: { width: 1, color: color("card") },
    hoverinfo: "skip",
  }));
  blocks.forEach(([, first, last, offset, bytes], index) => {
    if (last < from || first >= to) return;
    const trace = traces[index % SERIES_COLORS];
    trace.x.push(first - 0.5, last + 0.5, last + 0.5, first - 0.5, first - 0.5, null);
    trace.y.push(offset, offset, offset + bytes, offset + bytes, offset, null);
  });
  return traces;
}

// The whole run in a strip, each point the highest of its steps.
function overviewTrace(live) {
  const stride = Math.ceil(live.length / OVERVIEW_POINTS);
  const x = Array.from({ length: Math.ceil(live.length / stride) }, (_, index) => index * stride);
  const y = x.map((step) => Math.max(...live.slice(step, step + stride)));
  const line = { shape: "hv", width: 1, color: seriesColor(0) };
  return { x, y, line, xaxis: "x2", yaxis: "y2", mode: "lines", fill: "tozeroy", hoverinfo: "none", showlegend: false };
}

function memory(target, { steps, live, liveText, blocks }) {
  const peak = live.reduce((best, bytes, step) => (bytes > live[best] ? step : best), 0);
  const top = blocks.reduce((highest, block) => Math.max(highest, block[3] + block[4]), live[peak]);
  const isLong = live.length > SHOWN_STEPS;
  const slider = element("input", { type: "range", min: 0, max: live.length - 1, value: peak });
  const readout = element("output", { className: "readout" });

  function describe(step) {
    const alive = blocks.filter(([, first, last]) => first <= step && step <= last).sort((a, b) => b[4] - a[4]);
    const lines = alive.slice(0, LISTED_TENSORS).map(([name, , , offset, , size]) => {
      return element("span", {}, `${size} at offset ${offset.toLocaleString("en")}: ${name}`);
    });
    if (alive.length > LISTED_TENSORS) lines.push(element("span", {}, `and ${alive.length - LISTED_TENSORS} more`));
    readout.replaceChildren(element("b", {}, `${liveText[step]} live at step ${step}: ${steps[step]}`), ...lines);
  }

  // A long run is shown a window at a time, which follows the slider.
  function figure() {
    const step = slider.valueAsNumber;
    const from = Math.max(0, Math.min(step - SHOWN_STEPS / 2, live.length - SHOWN_STEPS));
    const to = Math.min(from + SHOWN_STEPS, live.length);
    const line = {
      x0: from,
      y: live.slice(from, to),
      text: liveText.slice(from, to),
      name: "Bytes live",
      mode: "lines",
      line: { shape: "hvh", width: 1.5, color: color("text") },
      hovertemplate: "%{text} live<extra></extra>",
    };
    const cursor = { type: "line", x0: step, x1: step, yref: "y domain", y0: 0, y1: 1, line: { color: color("muted"), width: 1, dash: "dot" } };
    const frame = { type: "rect", xref: "x2", x0: from, x1: to, yref: "y2 domain", y0: 0, y1: 1, line: { color: color("accent"), width: 2 } };
    const mark = { x: peak, y: live[peak], text: `<b>Peak ${liveText[peak]}</b>`, font: { color: color("fail") }, arrowcolor: color("fail"), arrowhead: 6 };
    const isPeakShown = from <= peak && peak < to;
    const layout = {
      height: isLong ? 400 : 320,
      margin: { l: 56, r: 2, t: 28, b: 40 },
      hovermode: "x",
      uirevision: from + 1,
      showlegend: true,
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom", itemclick: false, itemdoubleclick: false },
      xaxis: axis({ title: { text: isLong ? "" : "Step", standoff: 8 }, showgrid: false, tickformat: ",", range: [from - 0.5, to - 0.5] }),
      yaxis: axis({ tickformat: "~s", ticksuffix: "B", range: [0, 1.12 * top], domain: [isLong ? 0.26 : 0, 1] }),
      xaxis2: axis({ title: { text: "All steps", standoff: 8 }, anchor: "y2", showgrid: false, fixedrange: true, range: [0, live.length] }),
      yaxis2: { visible: false, fixedrange: true, domain: [0, 0.15], rangemode: "tozero" },
      shapes: isLong ? [cursor, frame] : [cursor],
      annotations: [{ ...mark, ...(!isPeakShown && { xref: "x2", yref: "y2" }), ax: peak < (from + to) / 2 ? 60 : -60, ay: -16 }],
    };
    return [[...arenaTraces(blocks, from, to), line, ...(isLong ? [overviewTrace(live)] : [])], layout];
  }

  const draw = plot(target, figure);
  function show(step) {
    slider.value = step;
    describe(step);
    draw();
  }
  target.on("plotly_hover", ({ points }) => describe(points[0].x));
  target.on("plotly_click", ({ points }) => show(points[0].x));
  slider.oninput = () => show(slider.valueAsNumber);
  describe(peak);
  const toPeak = element("button", { type: "button", onclick: () => show(peak) }, "Go to the peak");
  return [element("div", { className: "controls" }, element("label", {}, "Step", slider), toPeak), readout];
}

function latency(target, { edges, edgeText, series }) {
  const row = (index) => series.length - 1 - index;
  const histogram = ({ counts }, index) => ({
    x: counts.flatMap((_, bin) => [edges[bin], edges[bin], edges[bin + 1], edges[bin + 1]]),
    y: counts.flatMap((count) => {
      // A single run stays visible beside thousands.
      const height = count && Math.max(0.04, (0.85 * count) / Math.max(...counts));
      return [0, height, height, 0].map((part) => row(index) + part);
    }),
    text: counts.flatMap((count, bin) => Array(4).fill(`${count} from ${edgeText[bin]} to ${edgeText[bin + 1]}`)),
    mode: "lines",
    fill: "toself",
    fillcolor: seriesColor(index + (series.length === 1)),
    line: { width: 0.5, color: seriesColor(index + (series.length === 1)) },
    hoveron: "points",
    hovertemplate: "%{text}<extra></extra>",
  });
  plot(target, () => [
    series.map(histogram),
    {
      height: 60 + 90 * series.length,
      xaxis: axis({ type: "log", nticks: 8, minorloglabels: "complete", title: { text: "Milliseconds per run", standoff: 8 } }),
      yaxis: axis({
        range: [-0.05, series.length],
        showgrid: false,
        fixedrange: true,
        ticklabelstandoff: 12,
        tickvals: series.map((_, index) => row(index) + 0.4),
        ticktext: series.map(({ name, summary }) => `<b>${literal(clipped(name, 40))}</b><br>${summary}`),
      }),
      shapes: series.map(({ median }, index) => {
        const line = { color: color("text"), width: 1, dash: "dot" };
        return { type: "line", x0: median, x1: median, y0: row(index), y1: row(index) + 0.95, line };
      }),
    },
  ]);
  return [];
}

// One at a time, so that a page with many models answers while the later charts are drawn.
(async () => {
  for (const figure of document.querySelectorAll("figure")) {
    const data = JSON.parse(figure.firstChild.textContent);
    const target = figure.appendChild(element("div"));
    figure.append(...{ treemap, memory, latency }[data.kind](target, data));
    figure.ariaBusy = false;
    await new Promise((resume) => setTimeout(resume));
  }
})();
