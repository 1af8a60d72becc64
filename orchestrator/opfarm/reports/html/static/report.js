"use strict";
// Sorts, searches and pages the long tables. Only one page of rows is ever in the document,
// and their text goes in as text nodes, never as markup.
(() => {
  const PAGE_ROWS = 25;
  const collator = new Intl.Collator("en", { numeric: true });
  const textOf = (cell) => (Array.isArray(cell) ? cell[0] : cell);

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  }

  // What was not measured comes last, in either direction.
  function comparing(column, direction) {
    return (first, second) => {
      const [a, b] = [first.cells[column], second.cells[column]];
      if (!Array.isArray(a)) return direction * collator.compare(a, b);
      if (a[1] === null || b[1] === null) return (a[1] === null) - (b[1] === null);
      return direction * (a[1] - b[1]);
    };
  }

  // A keyboard has no ×, so 1x3x224 finds 1×3×224.
  const folded = (text) => text.toLowerCase().replaceAll("×", "x");

  function matches(row, words) {
    row.text ??= folded([...row.cells.map(textOf), ...row.details.flat()].join("\n"));
    return words.every((word) => row.text.includes(word));
  }

  function withDetails(line, row, columns) {
    const name = line.cells[1];
    const button = element("button", "row", name.textContent);
    const fact = (look, key, value) => [element("dt", look, key), element("dd", look, value)];
    const facts = [
      ...columns.flatMap(({ title, minor }, at) => (minor && textOf(row.cells[at]) ? fact(row.details.length ? "if-narrow" : "", title, textOf(row.cells[at])) : [])),
      ...row.details.flatMap(([key, value]) => fact("", key, value)),
    ];
    const cell = element("td", "", element("dl", "facts", ...facts));
    const details = element("tr", "details", cell);
    cell.colSpan = row.cells.length;
    button.ariaExpanded = false;
    button.addEventListener("click", () => {
      button.ariaExpanded = !details.isConnected;
      if (details.isConnected) details.remove();
      else line.after(details);
    });
    name.replaceChildren(button);
  }

  const width = ({ minor }) => (minor ? " if-wide" : "");

  function drawn(row, columns) {
    const looks = (cell) => (Array.isArray(cell) ? "n" : cell.length > 20 ? "name" : "nowrap");
    const cells = row.cells.map((cell, at) => element("td", looks(cell) + width(columns[at]), textOf(cell)));
    const line = element("tr", row.alert ? "flagged" : "", ...cells);
    withDetails(line, row, columns);
    return line;
  }

  function longTable(section) {
    const { columns, rows, sortedBy } = JSON.parse(section.querySelector("script").textContent);
    const search = section.querySelector("input");
    const [previous, next] = section.querySelectorAll("[data-step]");
    const headings = columns.map((column) => element("th", (column.numeric ? "n" : "") + width(column), element("button", "", column.title)));
    let [sorted, found, start] = [rows, rows, 0];

    function show(first) {
      start = first;
      const end = Math.min(start + PAGE_ROWS, found.length);
      const [from, to, total] = [start + 1, end, found.length].map((count) => count.toLocaleString("en"));
      section.querySelector("tbody").replaceChildren(...found.slice(start, end).map((row) => drawn(row, columns)));
      section.querySelector("[role=status]").textContent = found.length ? `${from}–${to} of ${total}` : section.id === "ops" ? "No op matches" : "Nothing matches";
      previous.disabled = start === 0;
      next.disabled = end === found.length;
      previous.hidden = next.hidden = found.length <= PAGE_ROWS;
    }

    function filter() {
      const words = folded(search.value).split(/\s+/).filter(Boolean);
      found = words.length ? sorted.filter((row) => matches(row, words)) : sorted;
      show(0);
    }

    function sortBy(column) {
      const was = headings[column].ariaSort;
      const descending = was ? was === "ascending" : columns[column].numeric && column > 0;
      for (const heading of headings) heading.ariaSort = null;
      headings[column].ariaSort = descending ? "descending" : "ascending";
      sorted = [...rows].sort(comparing(column, descending ? -1 : 1));
      filter();
    }

    section.querySelector("thead").append(element("tr", "", ...headings));
    headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
    search.addEventListener("input", filter);
    for (const button of [previous, next]) {
      button.addEventListener("click", () => show(start + button.dataset.step * PAGE_ROWS));
    }
    sortBy(Math.max(0, columns.findIndex(({ title }) => title === sortedBy)));
  }

  document.querySelectorAll("[data-long-table]").forEach(longTable);
})();
