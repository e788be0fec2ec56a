// Draws each figure's data with Plotly. What the pointer can reach, a control below it reaches by keyboard.
"use strict";

const SERIES_COLORS = 6;
const LISTED_TENSORS = 3;
const LISTED_MODULES = 200;

const color = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const seriesColor = (index) => color(`series-${index % SERIES_COLORS}`);
// Plotly reads labels as a subset of HTML.
const literal = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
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
        maxdepth: 4,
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

// One outline per colour holds all its blocks, which keeps 10,000 of them quick.
function arenaTraces(blocks) {
  const traces = Array.from({ length: SERIES_COLORS }, (_, shade) => ({
    x: [],
    y: [],
    mode: "lines",
    fill: "toself",
    fillcolor: color(`tile-${shade}`),
    line: { width: blocks.length > 400 ? 0 : 1, color: color("card") },
    hoverinfo: "skip",
  }));
  blocks.forEach(([, first, last, offset, bytes], index) => {
    const trace = traces[index % SERIES_COLORS];
    trace.x.push(first - 0.5, last + 0.5, last + 0.5, first - 0.5, first - 0.5, null);
    trace.y.push(offset, offset, offset + bytes, offset + bytes, offset, null);
  });
  return traces;
}

function memory(target, { steps, live, liveText, blocks }) {
  const peak = live.reduce((best, bytes, step) => (bytes > live[best] ? step : best), 0);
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

  plot(target, () => [
    [
      ...arenaTraces(blocks),
      {
        y: live,
        text: liveText,
        mode: "lines",
        line: { shape: "hvh", width: Math.min(1.5, Math.max(0.1, 600 / live.length)), color: color("text") },
        hovertemplate: "%{text} live<extra></extra>",
      },
    ],
    {
      height: 320,
      margin: { l: 70, r: 0, t: 12, b: 40 },
      hovermode: "x",
      xaxis: axis({ title: { text: "Step", standoff: 8 }, showgrid: false, range: [-0.5, live.length - 0.5], minallowed: -0.5 }),
      yaxis: axis({ title: { text: "Arena offset (blocks), live bytes (line)", standoff: 14 }, tickformat: "~s", ticksuffix: "B", rangemode: "tozero" }),
      shapes: [
        {
          type: "line",
          x0: slider.valueAsNumber,
          x1: slider.valueAsNumber,
          yref: "paper",
          y0: 0,
          y1: 1,
          line: { color: color("muted"), width: 1, dash: "dot" },
        },
      ],
      annotations: [
        {
          x: peak,
          y: live[peak],
          text: `<b>Peak ${liveText[peak]}</b>`,
          font: { color: color("fail") },
          arrowcolor: color("fail"),
          arrowhead: 6,
          ax: peak < live.length / 2 ? 60 : -60,
          ay: -18,
        },
      ],
    },
  ]);
  target.on("plotly_hover", ({ points }) => describe(points[0].pointIndex));
  slider.oninput = () => {
    describe(slider.valueAsNumber);
    Plotly.relayout(target, { "shapes[0].x0": slider.valueAsNumber, "shapes[0].x1": slider.valueAsNumber });
  };
  describe(peak);
  return [element("label", { className: "controls" }, "Step", slider), readout];
}

function latency(target, { series }) {
  // One stalled run would otherwise squeeze all the others into a line.
  const longest = Math.max(...series.map(({ runs }) => runs[Math.floor(0.99 * (runs.length - 1))]));
  plot(target, () => [
    series.map(({ runs }, index) => ({
      type: "violin",
      orientation: "h",
      x: runs,
      y0: index,
      box: { visible: true, fillcolor: color("card") },
      points: false,
      spanmode: "hard",
      line: { color: seriesColor(index), width: 1.5 },
      hoverinfo: "skip",
    })),
    {
      height: 60 + 90 * series.length,
      xaxis: axis({ title: { text: "Milliseconds per run, up to the 99th percentile" }, range: [0, 1.05 * longest] }),
      yaxis: axis({
        autorange: "reversed",
        showgrid: false,
        fixedrange: true,
        ticklabelstandoff: 12,
        tickvals: series.map((_, index) => index),
        ticktext: series.map(({ name, summary }) => `<b>${literal(clipped(name, 40))}</b><br>${summary}`),
      }),
    },
  ]);
  return [];
}

for (const figure of document.querySelectorAll("figure")) {
  const data = JSON.parse(figure.firstChild.textContent);
  const target = figure.appendChild(element("div"));
  figure.append(...{ treemap, memory, latency }[data.kind](target, data));
}
