// The theme switch, and sorting, filtering and paging of tables.
"use strict";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function followTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const show = (isDark) => {
    document.documentElement.dataset.theme = isDark ? "dark" : "light";
    document.dispatchEvent(new Event("theme"));
  };
  document.getElementById("theme").onclick = () => show(document.documentElement.dataset.theme !== "dark");
  system.onchange = () => show(system.matches);
  show(system.matches);
}

const names = new Intl.Collator("en", { numeric: true });

const searchText = (row) =>
  (row.searchText ??= Array.from(row.cells, (cell) => cell.title || cell.textContent).join(" ").toLowerCase());

// Cells without a number come last in both directions.
function sortedRows(rows, column, isNumeric, sign) {
  const keyed = rows.map((row) => {
    const cell = row.cells[column];
    return { row, key: isNumeric ? Number(cell.dataset.v) : cell.textContent };
  });
  const byNumber = (a, b) => isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0;
  const byText = (a, b) => sign * names.compare(a.key, b.key);
  return keyed.sort(isNumeric ? byNumber : byText).map(({ row }) => row);
}

function enhance(table) {
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const original = [...body.rows];
  const page = Number(table.dataset.page);
  let rows = original;
  let limit = page;

  const filter = element("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${table.ariaLabel}` });
  const count = element("output");
  const more = element("button", { type: "button" }, "Show more");

  function update() {
    const wanted = filter.value.toLowerCase();
    const matching = wanted ? rows.filter((row) => searchText(row).includes(wanted)) : rows;
    const shown = matching.slice(0, limit);
    shown.forEach((row) => (row.hidden = false));
    body.replaceChildren(...shown);
    count.value = `${shown.length.toLocaleString("en")} of ${matching.length.toLocaleString("en")} rows`;
    // A disabled button would drop the keyboard's focus.
    more.ariaDisabled = shown.length === matching.length;
  }

  // Each press moves on: the more telling direction, the other one, then the original order.
  headers.forEach((header, column) => {
    const isNumeric = header.classList.contains("n");
    const orders = isNumeric ? ["descending", "ascending"] : ["ascending", "descending"];
    header.firstChild.onclick = () => {
      const order = orders[orders.indexOf(header.ariaSort) + 1];
      headers.forEach((other) => (other.ariaSort = other === header && order ? order : null));
      rows = order ? sortedRows(original, column, isNumeric, order === "ascending" ? 1 : -1) : original;
      update();
    };
  });

  if (original.length > page) {
    filter.oninput = update;
    more.onclick = () => {
      limit *= 4;
      update();
    };
    table.parentNode.before(filter);
    table.parentNode.after(element("p", { className: "controls" }, more, count));
    update();
  }
}

followTheme();
document.querySelectorAll("table").forEach(enhance);
