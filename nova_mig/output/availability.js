if (Date.now() / 1000 > Number(document.body.dataset.staleAt)) {
  document.getElementById("stale").hidden = false;
  for (const cell of document.querySelectorAll("td.number")) cell.textContent = "unknown";
}
