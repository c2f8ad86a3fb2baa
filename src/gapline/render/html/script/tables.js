// Makes a table sort and filter, and adds up what a filter leaves.
import { make } from "./dom.js";
import { byteSize, duration, percent, threeDigits } from "./units.js";

const FEWEST_FILTERED_ROWS = 4;

/** @param {HTMLElement} holder */
export function enliven(holder) {
  const [body, headings] = [holder.querySelector("tbody"), [...holder.querySelectorAll("th")]];
  if (!body) return;
  const rows = [...body.rows];
  for (const [column, heading] of headings.entries()) {
    heading.addEventListener("click", () => {
      const isNumber = heading.classList.contains("number");
      const rises = heading.ariaSort ? heading.ariaSort === "descending" : !isNumber;
      for (const each of headings) each.ariaSort = null;
      heading.ariaSort = rises ? "ascending" : "descending";
      body.append(...[...rows].sort((a, b) => compare(a.cells[column], b.cells[column], rises ? 1 : -1)));
    });
  }
  if (rows.length >= FEWEST_FILTERED_ROWS) addFilter(holder, headings, rows);
}

/** @param {HTMLElement} holder @param {HTMLElement[]} headings @param {HTMLTableRowElement[]} rows */
function addFilter(holder, headings, rows) {
  const [input, count, subtotal] = [make("input", ""), make("span", "note"), make("tr", "subtotal")];
  Object.assign(input, { type: "search", placeholder: `Filter ${rows.length} rows`, ariaLabel: "Filter the rows" });
  count.ariaLive = "polite";
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) row.hidden = !words.every((word) => uncutText(row).includes(word));
    const left = rows.filter((row) => !row.hidden);
    count.textContent = words.length ? `${left.length} of ${rows.length} rows` : "";
    const adds = words.length > 0 && headings.some((heading) => heading.dataset.adds);
    subtotal.replaceChildren(...(adds ? sums(headings, left) : []));
    holder.classList.toggle("filtered", adds);
  });
  holder.querySelector("tfoot")?.prepend(subtotal);
  holder.prepend(make("div", "search", input, count));
}

/** A name that was shortened has the whole as its title. @param {HTMLTableRowElement} row */
function uncutText(row) {
  const titles = [...row.querySelectorAll("code")].map((name) => name.title);
  return [...[...row.cells].map((cell) => cell.textContent), ...titles].join(" ").toLowerCase();
}

/** @param {HTMLElement[]} headings @param {HTMLTableRowElement[]} rows */
function sums(headings, rows) {
  const label = headings.findIndex((heading) => !heading.dataset.adds);
  return headings.map(({ dataset: { adds, unit } }, column) => {
    if (!adds) return make("td", "", column === label && make("strong", "", "What matches"));
    const sum = rows.reduce((total, row) => total + Number(row.cells[column].dataset.value ?? 0), 0);
    const words = {
      duration,
      bytes: byteSize,
      share: percent,
      count: (/** @type {number} */ n) => n.toLocaleString("en"),
    }[adds];
    return make("td", "number", words ? words(sum) : threeDigits(sum / Number(unit ?? 1)));
  });
}

/** Cells with no number come last. @param {HTMLElement} a @param {HTMLElement} b @param {number} sign */
function compare(a, b, sign) {
  const [first, second] = [a.dataset.value, b.dataset.value];
  if (first && second) return sign * (Number(first) - Number(second));
  if (first || second) return first ? -1 : 1;
  return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
}
