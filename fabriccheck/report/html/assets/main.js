// Searching, copying, and starting the page.

const cards = [...document.querySelectorAll(".finding")].map((card) => ({
  card,
  // Without the buttons and the check's manual, which would match nearly any word.
  text: [...card.querySelectorAll(".title, .what, .body > p, .evidence, pre")].map((part) => part.textContent).join("\n").toLowerCase(),
}));

// Every word must match. A node matches by its own facts or its findings' checks, and a finding by its text or nodes.
function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const titles = data.findings.map(({ check, state, summary }) => `${check} ${state} ${summary}`.toLowerCase());
  const own = (node, word) => identityOf(node).includes(word);
  const matches = (node) =>
    words.every((word) => own(node, word) || node.marks.some((mark) => titles[mark.finding].includes(word)));
  for (const { card, text } of cards) {
    const rest = words.filter((word) => !text.includes(word));
    const concerns = (node) =>
      card.dataset.status
        ? (node.status ?? node.partial) === card.dataset.status
        : node.marks.some((mark) => `${mark.finding}` === card.dataset.finding);
    card.hidden = rest.length > 0 && !nodes.some((node) => concerns(node) && rest.every((word) => own(node, word)));
  }
  const visible = cards.filter(({ card }) => !card.hidden).length;
  byId("no-finding-matches").hidden = visible > 0 || cards.length === 0;
  drawMap(matches);
  byId("found").textContent = words.length ? `${counted(visible, "finding")}, ${counted(map.shown.length, "node")}` : "";
}

async function copy(button) {
  const block = button.parentElement.querySelector("pre");
  try {
    await navigator.clipboard.writeText(block.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from pages that are served over plain HTTP.
    getSelection().selectAllChildren(block);
    button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function locate(button) {
  byId("map-filter").value = button.closest(".finding").dataset.finding;
  search();
  byId("map").scrollIntoView();
  map.current?.focus({ preventScroll: true });
}

document.documentElement.classList.add("with-scripts");
setUpMap();
setUpTrees();
search();
byId("search").addEventListener("input", search);
byId("map-filter").addEventListener("change", search);
document.addEventListener("click", ({ target }) => {
  if (target.matches(".copy")) copy(target);
  if (target.matches(".locate")) locate(target);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select")) {
    event.preventDefault();
    byId("search").focus();
  }
});
addEventListener("beforeprint", () => cards.forEach(({ card }) => (card.open = true)));
