"use strict";
const [filters, text, decision, type, shown] = ["filters", "text", "decision", "type", "shown"]
  .map((id) => document.getElementById(id));
const sessions = [...document.querySelectorAll("#sessions details")].map((box) => ({
  box,
  rows: [...box.querySelectorAll("tbody tr")].map((row) => ({
    row,
    words: `${box.dataset.about} ${row.textContent}`.toLowerCase(),
  })),
}));

// Laying out every table at once would stall the page, so only the first matches unfold.
const UNFOLDED_ROWS = 500;

function filter() {
  const wanted = text.value.toLowerCase().split(/\s+/).filter(Boolean);
  const isFiltering = wanted.length > 0 || decision.value !== "" || type.value !== "";
  let [matching, all] = [0, 0];
  for (const { box, rows } of sessions) {
    const before = matching;
    for (const { row, words } of rows) {
      const fits =
        ["", row.dataset.decision].includes(decision.value) &&
        ["", row.dataset.type].includes(type.value) &&
        wanted.every((word) => words.includes(word));
      row.hidden = !fits;
      matching += fits;
    }
    all += rows.length;
    box.hidden = isFiltering && matching === before;
    box.open = isFiltering ? before < UNFOLDED_ROWS : box === sessions[0].box;
  }
  shown.value = `${matching.toLocaleString("en")} of ${all.toLocaleString("en")} rows`;
}

filters.addEventListener("input", filter);
filters.hidden = false;
filter();
