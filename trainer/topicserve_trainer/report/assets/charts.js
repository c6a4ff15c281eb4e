// The matrices and curves.

const BLUES = [[0, "#f7f9fc"], [0.5, "#8fb1ea"], [1, "#1d4a9e"]];
const RIGHT_AND_WRONG = [[0, "#b3261e"], [0.5, "#f7f9fc"], [1, "#2a62c9"]];
const MOST_LABELS_WITH_COUNTS = 30;

// Cells are addressed by number, so names that look alike, or like numbers, stay apart.
function matrixLayout(element, rows, columns, [rowTitle, columnTitle] = [], colours = []) {
  const room = Math.min(200, element.clientWidth * 0.27);
  const dense = rows.length > 40;
  const size = dense ? 10 : 12;
  const tick = (name, n) => {
    const text = literal(shorten(name, room, `${size}px`));
    return colours[n] ? `<span style="color:${colours[n]}">${text}</span>` : text;
  };
  const names = (all) => ({
    type: "category",
    labelalias: Object.fromEntries(all.map((name, n) => [n, tick(name, n)])),
    tickfont: { size },
    ticks: "",
    ticklabelstandoff: 4,
    showgrid: false,
    constrain: "domain",
  });
  const longest = Math.min(room, Math.max(...rows.map((name) => textWidth(name, `${size}px`))));
  const side = Math.min(element.clientWidth - longest - 50, Math.max(330, rows.length * 21));
  const roomy = side / rows.length >= size + 1;
  return {
    height: side + longest * (dense ? 1 : 0.75) + 70,
    xaxis: axis(columnTitle, { ...names(columns), tickangle: dense ? -90 : -45, nticks: roomy ? columns.length + 1 : 0 }),
    yaxis: axis(rowTitle, { ...names(rows), autorange: "reversed", scaleanchor: "x", nticks: roomy ? rows.length + 1 : 0 }),
  };
}

function heatmap(z, more) {
  const gap = z.length > 100 ? 0 : 1;
  return { type: "heatmap", z, x: [...z[0].keys()], y: [...z.keys()], xgap: gap, ygap: gap, hoverinfo: "text", ...more };
}

function drawConfusion(element, { labels, columns: count, cells }) {
  const columns = labels.slice(0, count);
  if (cells.some(([, predicted]) => predicted < 0)) columns.push("(no known word)");
  const grid = (value) => labels.map(() => columns.map(() => value));
  const [z, text, hovertext] = [grid(0), grid(""), grid("")];
  const totals = labels.map(() => 0);
  for (const [given, , documents] of cells) totals[given] += documents;
  for (const [given, predicted, documents] of cells) {
    const column = predicted < 0 ? count : predicted;
    const share = documents / totals[given];
    // The root keeps a few mistakes visible.
    z[given][column] = given === predicted ? share : -Math.sqrt(share);
    text[given][column] = `${documents}`;
    hovertext[given][column] =
      `Given ${hoverName(labels[given])}<br>Predicted ${hoverName(columns[column])}<br>` +
      `<b>${documents} of ${totals[given]}</b> (${Math.round(100 * share)}%)`;
  }
  const counts = labels.length <= MOST_LABELS_WITH_COUNTS && { text, texttemplate: "%{text}", textfont: { size: 11 } };
  const trace = heatmap(z, { zmin: -1, zmax: 1, colorscale: RIGHT_AND_WRONG, showscale: false, hovertext, ...counts });
  return plot(element, [trace], matrixLayout(element, labels, columns, ["Given", "Predicted"]));
}

// Wilson's 95% interval, as the distances below and above the accuracy.
function margins({ accuracy, documents }) {
  const prior = 1.96 ** 2 / documents;
  const half = Math.sqrt(prior * accuracy * (1 - accuracy) + prior ** 2 / 4) / (1 + prior);
  const shift = (prior * (0.5 - accuracy)) / (1 + prior);
  return [half - shift, half + shift];
}

function drawCalibration(element, bins) {
  const [arrayminus, array] = [0, 1].map((side) => bins.map((bin) => margins(bin)[side]));
  const most = Math.max(...bins.map((bin) => bin.documents));
  const share = { range: [-0.02, 1.06], tickformat: ".0%", dtick: 0.2, fixedrange: true };
  const diagonal = { x: [0, 1], y: [0, 1], mode: "lines", line: { color: "#aab1bf", dash: "dot", width: 1.5 }, hoverinfo: "skip" };
  const curve = {
    x: bins.map((bin) => bin.confidence),
    y: bins.map((bin) => bin.accuracy),
    customdata: bins.map((bin) => bin.documents),
    mode: "lines+markers",
    line: { color: BLUE, width: 1.5 },
    error_y: { symmetric: false, array, arrayminus, color: "#d5e0f5", thickness: 4, width: 0 },
    marker: { color: BLUE, opacity: 1, size: bins.map((bin) => 7 + 17 * Math.sqrt(bin.documents / most)) },
    hovertemplate: "Confidence %{x:.1%}<br>Right %{y:.1%}<br>Documents %{customdata:,}<extra></extra>",
  };
  return plot(element, [diagonal, curve], { height: 320, xaxis: axis("Confidence", share), yaxis: axis("Share right", share) });
}

function drawAuthors(element, { authors, topics, ...matrices }) {
  const choice = document.getElementById("author-measure");
  const colours = topics.map((id) => data.topics[id].colour);
  const draw = () => {
    const z = matrices[choice.querySelector(":checked").value];
    const pair = (a, b) => `${hoverName(authors[a])}<br>${hoverName(authors[b])}<br><b>${z[a][b].toFixed(2)}</b>`;
    const trace = heatmap(z, {
      zmin: 0,
      // Everyone is just like themselves, which should not use up the scale.
      zmax: Math.max(0.1, ...z.flatMap((row, a) => row.filter((_, b) => a !== b))),
      colorscale: BLUES,
      colorbar: { thickness: 10, len: 0.5, outlinewidth: 0 },
      hovertext: z.map((row, a) => row.map((_, b) => pair(a, b))),
    });
    return plot(element, [trace], matrixLayout(element, authors, authors, [], colours));
  };
  choice.addEventListener("change", draw);
  return draw();
}

function drawHistory(element, history) {
  const curves = [["loss", "Training", BLUE], ["held_out_loss", "Held out", ORANGE]];
  const traces = curves.map(([key, name, color]) => {
    const entries = history.filter((entry) => key in entry);
    return {
      name,
      x: entries.map((entry) => entry.step),
      y: entries.map((entry) => entry[key]),
      mode: entries.length > 40 ? "lines" : "lines+markers",
      line: { color, width: 2 },
      marker: { size: 5 },
      hovertemplate: "%{y:,.3f}",
    };
  });
  return plot(element, traces, {
    height: 300,
    hovermode: "x unified",
    showlegend: true,
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: axis("Step", { fixedrange: true }),
    yaxis: axis("Loss", { fixedrange: true }),
  });
}
