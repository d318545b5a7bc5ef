function drawPlots() {
  for (const host of document.querySelectorAll(".plot")) {
    drawFigure(Plotly, host, JSON.parse(host.dataset.figure));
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
  addEventListener("resize", drawPlots);
}

openItem(location.hash);
document.addEventListener("click", (event) => openItem(event.target.closest("a")?.hash ?? ""));
