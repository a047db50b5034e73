"use strict";
// Users' text reaches the page through textContent alone.

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("data").textContent);
const plots = [...document.querySelectorAll(".plot")];
const drawn = new Map();

function draw(plot) {
  if (!drawn.has(plot)) {
    const { data, layout } = report.figures[plots.indexOf(plot)];
    const config = {
      responsive: true,
      displaylogo: false,
      modeBarButtons: [["toImage", "resetScale2d"]],
      toImageButtonOptions: { format: "svg", filename: plot.dataset.name },
    };
    drawn.set(plot, Plotly.newPlot(plot, data, { ...layout, template: report.template }, config));
  }
  return drawn.get(plot);
}

// One at a time, so that the answer can be read while the figures are drawn.
async function drawUnfolded() {
  document.body.dataset.state = "drawing";
  for (const plot of plots.filter((each) => !each.closest("details:not([open])"))) {
    await draw(plot);
    await new Promise((resolve) => setTimeout(resolve));
  }
  document.body.dataset.state = "drawn";
}

async function unpack(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function settingText({ core_mhz, mem_mhz, power_limit_w }) {
  const parts = [
    core_mhz && `${core_mhz} MHz`,
    mem_mhz && `mem ${mem_mhz} MHz`,
    power_limit_w && `${power_limit_w} W`,
  ];
  return parts.filter(Boolean).join(", ") || "default";
}

function showSchedule(policy) {
  byId("schedule").replaceChildren();
  for (const [name, setting] of Object.entries(policy.functions)) {
    const row = byId("schedule").insertRow();
    row.insertCell().textContent = name;
    const textContent = policy.keep_current.includes(name) ? "as before it" : settingText(setting);
    Object.assign(row.insertCell(), { textContent, className: "number" });
  }
}

async function startPicker(points) {
  const plot = document.querySelector('[data-name="front"]');
  const [texts] = await Promise.all([unpack(points.policies), draw(plot)]);
  const titles = {
    policy: "The recommended policy",
    "best single": "The best single setting",
    baseline: "The baseline",
  };
  const marker = { symbol: "circle-open", size: 22, color: "#1f2933", line: { width: 1.5 } };
  const ring = { x: [], y: [], mode: "markers", marker, hoverinfo: "skip", showlegend: false };
  await Plotly.addTraces(plot, ring);

  function pick(index) {
    byId("point").value = index;
    byId("picked").textContent = titles[points.names[index]] ?? "A point of the front";
    document.querySelectorAll("#picker dd").forEach((cell, column) => {
      cell.textContent = points.changes[index][column];
    });
    showSchedule(JSON.parse(texts[index]));
    URL.revokeObjectURL(byId("download").href);
    byId("download").href = URL.createObjectURL(new Blob([texts[index]], { type: "application/json" }));
    Plotly.restyle(plot, { x: [[points.x[index]]], y: [[points.y[index]]] }, plot.data.length - 1);
  }

  byId("point").max = texts.length - 1;
  byId("point").oninput = (event) => pick(Number(event.target.value));
  byId("recommended").onclick = () => pick(points.recommended);
  plot.on("plotly_click", ({ points: [point] }) => {
    // A single setting that is not on the front leads to the fastest point that saves as much.
    const better = points.y.findIndex((y) => y <= point.y);
    pick(point.customdata ?? (better < 0 ? points.recommended : better));
  });
  pick(points.recommended);
}

async function start() {
  if (report.picker) await startPicker(report.picker);
  for (const details of document.querySelectorAll("details")) details.ontoggle = drawUnfolded;
  await drawUnfolded();
}

start();
