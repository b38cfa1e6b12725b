// Themes, sortable tables and links into folded content. Text from a run is never parsed as HTML.
const root = document.documentElement;

// The dashboard keeps the choice from page to page. A file, or a preview of one, may have no storage.
const isServed = window.origin.startsWith("http:");
if (isServed && sessionStorage.theme) root.dataset.theme = sessionStorage.theme;

document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  if (isServed) sessionStorage.theme = root.dataset.theme;
  dispatchEvent(new Event("theme"));
});

function setOpen(group, isOpen) {
  group.classList.toggle("open", isOpen);
  group.querySelector(".opener")?.setAttribute("aria-expanded", isOpen);
}

function sort(table, head) {
  const keyOf = (group) => group.rows[0].cells[head.cellIndex].dataset.order ?? "";
  const isWords = head.classList.contains("words");
  const ascending = head.ariaSort ? head.ariaSort === "descending" : isWords;
  for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
  head.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  const groups = [...table.tBodies].map((group) => [keyOf(group), group]);
  groups.sort(([a], [b]) => {
    if (a === "" || b === "") return (a === "") - (b === ""); // what was not measured stays last
    return (isWords ? a.localeCompare(b, undefined, { numeric: true }) : a - b) * (ascending ? 1 : -1);
  });
  table.append(...groups.map(([, group]) => group));
}

for (const box of document.querySelectorAll(".sortable")) {
  const table = box.querySelector("table"), more = box.querySelector(".more"), filter = box.querySelector(".filter");
  let room = Number(box.dataset.shown);
  const refresh = () => {
    const wanted = filter?.value.toLowerCase() ?? "";
    let found = 0;
    for (const group of table.tBodies) {
      const wholeNames = [...group.rows[0].querySelectorAll("[title]")].map((clipped) => clipped.title);
      const words = [group.rows[0].textContent, group.querySelector(".full")?.textContent, ...wholeNames].join(" ");
      group.hidden = !words.toLowerCase().includes(wanted) || ++found > room;
    }
    if (more) {
      box.querySelector("output").value = !wanted ? "" : found ? `${found} of ${table.tBodies.length}` : "No match";
      more.hidden = found <= room;
      more.textContent = `Show all ${found}`;
    }
  };
  more?.addEventListener("click", () => { room = Infinity; refresh(); });
  filter?.addEventListener("input", refresh);
  table.addEventListener("click", ({ target }) => {
    const head = target.closest("th"), row = target.closest("tr");
    if (head?.closest("table") === table) {
      sort(table, head);
      refresh();
    } else if (row?.querySelector(".opener")) {
      setOpen(row.parentElement, !row.parentElement.classList.contains("open"));
    }
  });
  refresh();
}

// It leaves the scrolling to the browser, which first notes where Back has to return to.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return null;
  if (target.tagName === "TBODY") {
    target.hidden = false;
    setOpen(target, true);
  }
  target.closest("details.listing")?.setAttribute("open", "");
  return target;
}
addEventListener("click", ({ target }) => {
  const link = target.closest('a[href^="#"]');
  if (link) reveal(link.getAttribute("href"));
});
reveal(location.hash)?.scrollIntoView();
