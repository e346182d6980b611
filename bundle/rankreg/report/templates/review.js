// Accepting and rejecting a cohort's cases.
const body = document.querySelector("#cases tbody");
const rows = [...body.rows];
const noteOf = row => row.querySelector(".decision input");
const keyOf = row => JSON.stringify([location.pathname, row.dataset.id, row.dataset.outcome]);

function show(row, decision) {
  row.dataset.decision = row.querySelector(".decision").dataset.key = decision;
}

function tally() {
  const count = decision => rows.filter(row => row.dataset.decision === decision).length;
  document.getElementById("tally").value =
    `${count("accepted")} accepted, ${count("rejected")} rejected, ${count("")} undecided`;
}

function remember(row) {
  tally();
  localStorage.setItem(keyOf(row), JSON.stringify({decision: row.dataset.decision, note: noteOf(row).value}));
}

// A spreadsheet would run a cell that begins like a formula, so such a cell is marked as text.
function csvCell(text) {
  const isFormula = /^\s*[=+\-@]|^[\t\r]/.test(text) && !/^[+-]?\d+\.?\d*$/.test(text);
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function save() {
  const lines = [["id", "status", "decision", "note"]];
  for (const row of body.rows) lines.push([row.dataset.id, row.dataset.status, row.dataset.decision, noteOf(row).value]);
  const text = lines.map(cells => cells.map(csvCell).join(",") + "\r\n").join("");
  const file = new Blob(["\ufeff", text], {type: "text/csv"});  // Excel needs that mark to read UTF-8
  Object.assign(document.createElement("a"), {href: URL.createObjectURL(file), download: "review.csv"}).click();
}

body.onclick = ({target}) => {
  if (!target.matches(".decision button")) return;
  const row = target.closest("tr");
  show(row, row.dataset.decision === target.value ? "" : target.value);
  remember(row);
};
body.oninput = ({target}) => remember(target.closest("tr"));
body.onkeydown = event => {
  const decision = {a: "accepted", r: "rejected"}[event.key.toLowerCase()];
  if (!decision || event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const row = event.target.closest("tr");
  let next = row.nextElementSibling;
  while (next && !next.offsetParent) next = next.nextElementSibling;  // past the hidden rows
  next?.focus();
  show(row, decision);
  remember(row);
};
document.getElementById("save").onclick = save;

for (const row of rows) show(row, "");
tally();
for (const row of rows) {  // last, as a browser may refuse storage
  const kept = JSON.parse(localStorage.getItem(keyOf(row)));
  if (!kept) continue;
  show(row, kept.decision);
  noteOf(row).value = kept.note;
}
tally();
