// A card for each type of node. Nodes of one type whose trees differ are its variants, of which one is drawn at a time.

const ACS_BADGES = {
  redirects: ["error", `${data.symbols.error} ACS`, "ACS redirects GPU-NIC traffic at this port"],
  on: ["idle", "ACS on", "ACS is on at this port, and no check objects to that"],
  unread: ["unknown", "ACS ?", "ACS could not be read at this port"],
};
const treeChoosers = new Map(); // a tree's number -> the list that offers it

function setUpTrees() {
  const types = new Map();
  for (const node of nodes.filter((node) => !node.status && pooled(node.tree).cpus.length)) {
    const { type } = pooled(node.tree);
    if (!types.has(type)) types.set(type, new Map());
    const variants = types.get(type);
    if (!variants.has(node.tree)) variants.set(node.tree, new Set());
    variants.get(node.tree).add(node.name);
  }
  const cards = [...types].map(([type, variants]) => treeCard(type, [...variants]));
  byId("tree-list").append(...(cards.length ? cards : [element("p", { class: "card empty" }, "No PCI tree was read.")]));
}

function treeCard(type, variants) {
  const marked = (tree) => pooled(tree).marks.length;
  variants.sort(([a, namesOfA], [b, namesOfB]) => marked(b) - marked(a) || namesOfB.size - namesOfA.size);
  const drawing = element("div", { class: "cpus" });
  const draw = () => drawing.replaceChildren(...pooled(chooser.value).cpus.map(cpu));
  const chooser = element("select", { "aria-label": `Which nodes of ${type}`, change: draw });
  for (const [tree, names] of variants) {
    const first = [...names].sort(byName).slice(0, 3);
    const more = names.size > first.length ? ` and ${(names.size - first.length).toLocaleString("en")} more` : "";
    const marks = marked(tree) ? ` (${pooled(tree).marks.join(", ")})` : "";
    chooser.append(element("option", { value: tree }, first.join(", ") + more + marks));
    treeChoosers.set(tree, chooser);
  }
  draw();
  const layouts = element("label", {}, `${counted(variants.length, "variant")} `, chooser);
  return element("div", { class: "card padded" }, element("div", { class: "tools" }, element("h3", {}, type), layouts), drawing);
}

function showTreeOf(node) {
  const chooser = treeChoosers.get(node.tree);
  chooser.value = node.tree;
  chooser.dispatchEvent(new Event("change"));
  chooser.closest(".card").scrollIntoView();
  chooser.focus({ preventScroll: true });
}

function cpu([numa, branches]) {
  return element(
    "div", { class: "cpu" },
    element("h4", {}, numa < 0 ? "CPU" : `CPU, NUMA node ${numa}`),
    element("div", { class: "wide", tabindex: 0 }, element("ul", { class: "branches" }, branches.map(pooled).map(branch))),
  );
}

function branch(box) {
  const [state, text, title] = ACS_BADGES[box.acs] ?? [];
  const link = box.slow
    ? element("span", { class: "badge warning", title: "Trained below what it can do" }, `${data.symbols.warning} slow ${box.link}`)
    : box.link && element("span", {}, box.link);
  return element(
    "li", {},
    element("div", { class: "edge" }, state && element("span", { class: `badge ${state}`, title }, text), link),
    element("div", { class: `box ${box.kind}`, title: box.model }, element("b", {}, box.name), element("small", {}, box.address)),
    box.below.length > 0 && element("ul", {}, box.below.map(branch)),
  );
}
