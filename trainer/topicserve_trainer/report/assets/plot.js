// What all the charts share.
"use strict";

const data = JSON.parse(document.getElementById("chart-data").textContent);
const FONT = getComputedStyle(document.body).fontFamily;
const [INK, MUTED, GRID, BLUE, ORANGE] = ["#1c2230", "#626b7d", "#eceef2", "#2a62c9", "#c2560c"];
const ruler = document.createElement("canvas").getContext("2d");

// Plotly reads tags and entities in any string, so users' text must pass through here.
// The marks around it keep a right-to-left name from reordering its neighbours.
function literal(text) {
  return `\u2068${text.replace(/[&<>%$]/g, (mark) => `&#${mark.charCodeAt(0)};`)}\u2069`;
}

function textWidth(text, font) {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

// Cuts from the middle, since long names often differ only at one end.
function shorten(text, width, font = "12px") {
  const whole = textWidth(text, font);
  if (whole <= width) return text;
  const letters = Array.from(text);
  const kept = Math.floor((letters.length * width) / whole) - 2;
  const head = Math.ceil(kept * 0.6);
  return `${letters.slice(0, head).join("")}…${letters.slice(letters.length - kept + head).join("")}`;
}

const hoverName = (text) => literal(shorten(text, 480));

function axis(title, more = {}) {
  return {
    title: { text: title, standoff: 10, font: { size: 12, color: MUTED } },
    automargin: true,
    gridcolor: GRID,
    zeroline: false,
    ...more,
  };
}

function plot(element, traces, layout, config = {}) {
  element.style.height = `${layout.height}px`;
  return Plotly.react(
    element,
    traces,
    {
      font: { family: FONT, size: 12, color: INK },
      margin: { l: 10, r: 10, t: 16, b: 10 },
      hovermode: "closest",
      hoverlabel: { bgcolor: "#fff", bordercolor: "#cfd4de", align: "left", font: { family: FONT, color: INK } },
      showlegend: false,
      ...layout,
      height: undefined,
    },
    { responsive: true, displayModeBar: false, showTips: false, typesetMath: false, ...config },
  );
}
