// The map. Names are drawn where there is room, so zooming in shows more of them.

const MARKS = {
  word: { symbol: "circle", size: 6, opacity: 0.55, font: { size: 11.5, weight: 400, style: "normal" } },
  author: { symbol: "star", size: 11, opacity: 0.9, font: { size: 11.5, weight: 400, style: "italic" } },
  topic: { symbol: "triangle-up", size: 15, opacity: 1, font: { size: 13, weight: 700, style: "normal" } },
};
const SIDES = { "top center": [0, -1], "middle right": [1, 0], "middle left": [-1, 0], "bottom center": [0, 1] };
const LONGEST_NAME = 170;
const HALO = Array(4).fill("0 0 3px #fff").join(", ");

const overlap = (a, b) => Math.abs(a.x - b.x) < (a.w + b.w) / 2 && Math.abs(a.y - b.y) < (a.h + b.h) / 2;

// A topic named after its words keeps as many of them as fit.
function briefly(name, font) {
  const parts = name.split(", ");
  while (parts.length > 1 && textWidth(parts.join(", "), font) > LONGEST_NAME) parts.pop();
  const kept = parts.join(", ");
  return shorten(kept, 1.3 * LONGEST_NAME, font) + (kept === name ? "" : "…");
}

// Gives each point, in order, the first side on which its name covers nothing.
function placeNames(points, [x0, x1], [y0, y1], width, height) {
  const spots = points
    .map((point) => ({
      point,
      x: ((point.x - x0) / (x1 - x0)) * width,
      y: ((y1 - point.y) / (y1 - y0)) * height,
      w: MARKS[point.kind].size * 0.7,
      h: MARKS[point.kind].size * 0.7,
    }))
    .filter(({ x, y }) => x > 0 && x < width && y > 0 && y < height);
  const names = [];
  const placed = new Map();
  for (const { point, x, y } of spots) {
    const { size, font } = MARKS[point.kind];
    const css = `${font.style} ${font.weight} ${font.size}px`;
    const text = briefly(point.name, css);
    const [w, h] = [textWidth(text, css) + 6, font.size + 3];
    // A topic's name may cover a word's or an author's mark.
    const marks = spots.filter((s) => s.point !== point && (point.kind !== "topic" || s.point.kind === "topic"));
    for (const [side, [dx, dy]] of Object.entries(SIDES)) {
      const box = { x: x + (dx * (w + size + 2)) / 2, y: y + (dy * (h + size + 2)) / 2, w, h };
      const inside = box.x > w / 2 && box.x < width - w / 2 && box.y > h / 2 && box.y < height - h / 2;
      if (inside && !names.some((b) => overlap(box, b)) && !marks.some((b) => overlap(box, b))) {
        names.push(box);
        placed.set(point, { side, text: literal(text) });
        break;
      }
    }
  }
  return placed;
}

function mapTraces(points, placed) {
  return Object.entries(MARKS).map(([kind, { font, ...marker }]) => {
    const own = points.filter((point) => point.kind === kind);
    const color = own.map((point) => data.topics[point.topic].colour);
    const role = (id) => (kind === "topic" ? `topic ${id}` : `${kind} of ${hoverName(data.topics[id].name)}`);
    return {
      mode: "markers+text",
      x: own.map((point) => point.x),
      y: own.map((point) => point.y),
      marker: { ...marker, color, line: { color: "#fff", width: kind === "word" ? 0 : 1 } },
      // Plotly drops an empty text's element, and does not bring it back when the point gets a name.
      text: own.map((point) => placed.get(point)?.text ?? " "),
      textposition: own.map((point) => placed.get(point)?.side ?? "top center"),
      textfont: kind === "topic" ? { ...font, color: INK, shadow: HALO } : { ...font, color },
      hoverinfo: "text",
      hovertext: own.map((point) => `<b>${hoverName(point.name)}</b><br>${role(point.topic)}`),
    };
  });
}

async function drawMap(element, points) {
  const height = Math.min(900, 480 + points.length);
  const whole = (key, margin) => {
    const values = points.map((point) => point[key]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return [least - (most - least) * margin, most + (most - least) * margin];
  };
  const draw = (x = whole("x", 0.06), y = whole("y", 0.04)) => {
    const traces = mapTraces(points, placeNames(points, x, y, element.clientWidth, height));
    const axes = { xaxis: { visible: false, range: x }, yaxis: { visible: false, range: y } };
    return plot(element, traces, { height, margin: { l: 0, r: 0, t: 0, b: 0 }, ...axes }, { doubleClick: false });
  };
  await draw();
  const zoomOut = document.getElementById("zoom-out");
  element.on("plotly_relayout", (change) => {
    zoomOut.hidden &&= Boolean(change.autosize);
    draw(element.layout.xaxis.range, element.layout.yaxis.range);
  });
  zoomOut.addEventListener("click", () => {
    zoomOut.hidden = true;
    draw();
  });
  element.on("plotly_doubleclick", () => zoomOut.click());
}
