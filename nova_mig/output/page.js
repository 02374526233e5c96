const [search, severity, code] = ["search", "severity", "code"].map((id) => document.getElementById(id));
const findings = [...document.querySelectorAll("#findings tbody tr")].map((row) => [row, row.textContent.toLowerCase()]);
const hosts = [...document.querySelectorAll(".host")];

function filter() {
  const words = search.value.trim().toLowerCase();
  const involved = new Set();
  for (const [row, text] of findings) {
    const data = row.dataset;
    row.hidden = !(
      text.includes(words) &&
      (!severity.value || data.severity === severity.value) &&
      (!code.value || data.code === code.value)
    );
    if (!row.hidden) involved.add(data.host);
  }
  const byFinding = severity.value || code.value;
  for (const host of hosts) {
    const name = host.dataset.host;
    host.hidden = !(involved.has(name) || (!byFinding && name.toLowerCase().includes(words)));
  }
  const shown = (rows) => `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
  document.getElementById("shown").textContent =
    `${shown(findings.map(([row]) => row))} findings, ${shown(hosts)} hosts`;
}

search.addEventListener("input", filter);
for (const menu of [severity, code]) menu.addEventListener("change", filter);
filter();
