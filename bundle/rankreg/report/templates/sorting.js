// A click on a column's title sorts a table by it, and another reverses the order. Empty cells come last.
const words = new Intl.Collator(undefined, {numeric: true});

function compareCells(first, second) {
  const difference = Number(first) - Number(second);
  return Number.isNaN(difference) ? words.compare(first, second) : difference;
}

function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const sign = title.ariaSort === "ascending" ? -1 : 1;
  for (const other of title.parentNode.cells) other.ariaSort = null;
  title.ariaSort = sign > 0 ? "ascending" : "descending";
  const rows = [...body.rows].map(row => {
    const cell = row.cells[title.cellIndex];
    return {row, key: cell.dataset.key ?? cell.textContent.trim()};
  });
  rows.sort((a, b) => (!a.key - !b.key) || sign * compareCells(a.key, b.key));
  for (const {row} of rows) body.append(row);
}

for (const title of document.querySelectorAll(".data th")) {
  title.tabIndex = 0;
  title.onclick = () => sortBy(title);
  title.onkeydown = event => event.key === "Enter" && sortBy(title);
}
