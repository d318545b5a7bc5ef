// Draws a figure in its element's width and text colour. The page and the explorer share it.

const NARROW_PLOT = 520;

function drawFigure(plotly, host, { data, layout }) {
  const { color, fontFamily } = getComputedStyle(host);
  for (const trace of data.filter((trace) => trace.text)) trace.textfont = { color };
  Object.assign(layout, { paper_bgcolor: "transparent", plot_bgcolor: "transparent" });
  Object.assign(layout.font, { color, family: fontFamily });
  if (layout.meta?.namedRows && host.clientWidth < NARROW_PLOT) {
    // Names beside their rows would leave the marks no room, so they go above them.
    const { tickvals, range } = layout.yaxis;
    const height = layout.margin.t + layout.margin.b + 20 + 38 * (range[0] + 0.5);
    layout.height = Math.max(layout.height, height);
    layout.title.y = 1 - 15 / layout.height;
    Object.assign(layout.yaxis, {
      tickvals: tickvals.map((row) => row - 0.42),
      range: [range[0], -0.7],
      ticklabelposition: "inside",
      ticklabeloverflow: "allow",
      ticklabelstandoff: 0,
    });
    layout.bargap = 0.65;
  }
  host.style.height = `${layout.height}px`;
  const config = { displayModeBar: false, showSendToCloud: false, doubleClick: false };
  plotly.react(host, data, { ...layout, width: host.clientWidth }, config);
}

