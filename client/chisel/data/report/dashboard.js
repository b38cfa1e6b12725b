// What only the dashboard's pages do: reload while a run goes on, and keep the choice of two runs from page to page.
const isTyping = () => document.activeElement?.type === "search" || !getSelection().isCollapsed;
const isSorted = () => document.querySelector("[aria-sort]");
if (document.getElementById("reload")) setInterval(() => isTyping() || isSorted() || location.reload(), 3000);

const form = document.querySelector("form.runs"), SIDES = ["before", "after"];
if (form) {
  const tell = () => {
    const chosen = new FormData(form);
    document.getElementById("chosen").value = SIDES.map((side) => chosen.get(side) ?? `choose the run ${side}`).join(" \u2192 ");
  };
  for (const side of SIDES.filter((name) => sessionStorage[name])) {
    // A run that is on another page gets a button that cannot be seen.
    const value = sessionStorage[side], own = [...form.querySelectorAll(`[name=${side}]`)].find((one) => one.value === value);
    const button = own ?? form.appendChild(Object.assign(document.createElement("input"), { type: "radio", name: side, value, hidden: true }));
    button.checked = true;
  }
  form.addEventListener("change", ({ target }) => {
    sessionStorage[target.name] = target.value;
    tell();
  });
  form.addEventListener("submit", () => SIDES.forEach((side) => delete sessionStorage[side]));
  tell();
}
