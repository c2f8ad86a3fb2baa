// Makes a table sort and filter.
import { make } from "./dom.js";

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
  if (rows.length < FEWEST_FILTERED_ROWS) return;
  const input = make("input", "");
  Object.assign(input, { type: "search", placeholder: `Filter ${rows.length} rows`, ariaLabel: "Filter the rows" });
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ");
      row.hidden = !words.every((word) => text.toLowerCase().includes(word));
    }
  });
  holder.prepend(input);
}

/** Cells with no number come last. @param {HTMLElement} a @param {HTMLElement} b @param {number} sign */
function compare(a, b, sign) {
  const [first, second] = [a.dataset.value, b.dataset.value];
  if (first && second) return sign * (Number(first) - Number(second));
  if (first || second) return first ? -1 : 1;
  return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
}
