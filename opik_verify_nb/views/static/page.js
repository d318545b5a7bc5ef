function drawPlots() {
  const clear = "rgba(0,0,0,0)";
  const color = getComputedStyle(document.body).color;
  for (const element of document.querySelectorAll(".plot")) {
    const { data, layout } = JSON.parse(element.dataset.figure);
    const font = { ...layout.font, color, family: "system-ui, sans-serif" };
    element.style.height = `${layout.height}px`;
    Plotly.react(
      element,
      data.map((trace) => ({ ...trace, textfont: { ...trace.textfont, color } })),
      { ...layout, font, paper_bgcolor: clear, plot_bgcolor: clear },
      { responsive: true, displayModeBar: false, showSendToCloud: false },
    );
  }
}

function openItem(address) {
  const item = document.getElementById(address.slice(1));
  if (item) item.open = true;
}

if (document.querySelector(".plot")) {
  document.getElementById("plots").hidden = false;
  document.getElementById("picture")?.remove();
  drawPlots();
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPlots);
}

openItem(location.hash);
document.addEventListener("click", (event) => openItem(event.target.closest("a")?.hash ?? ""));
