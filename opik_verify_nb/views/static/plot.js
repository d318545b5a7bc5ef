// Draws a figure in its element's width and text colour. The page and the explorer share it.

const LEAST_ROOM = 180;
const LETTER_WIDTH = 6.5;

// Where names beside their rows would leave the marks too little room, they go above them.
function raiseNames(layout, width) {
  const { ticktext, range } = layout.yaxis;
  const longest = Math.max(...ticktext.map((name) => name.length));
  if (width - layout.margin.r - 24 - LETTER_WIDTH * longest >= LEAST_ROOM) return;
  const place = { xref: "paper", x: 0, xanchor: "left", yshift: 15, showarrow: false };
  layout.annotations.unshift(...ticktext.map((text, y) => ({ ...place, y, text })));
  Object.assign(layout.yaxis, { showticklabels: false, range: [range[0], -0.7] });
  layout.height = Math.max(layout.height, layout.margin.t + 50 + 38 * (range[0] + 0.5));
  layout.title.y = 1 - 15 / layout.height;
  layout.bargap = 0.7;
}

function drawFigure(plotly, host, { data, layout }) {
  const { color, fontFamily } = getComputedStyle(host.parentElement);
  for (const trace of data.filter((trace) => trace.text)) trace.textfont = { color };
  Object.assign(layout, { paper_bgcolor: "transparent", plot_bgcolor: "transparent" });
  Object.assign(layout.font, { color, family: fontFamily });
  if (layout.meta?.namedRows) raiseNames(layout, host.clientWidth);
  host.style.height = `${layout.height}px`;
  const config = { displayModeBar: false, showSendToCloud: false, doubleClick: false };
  plotly.react(host, data, { ...layout, width: host.clientWidth }, config);
}

