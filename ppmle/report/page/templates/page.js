async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers withhold the clipboard API from pages served over plain HTTP.
  const area = document.body.appendChild(document.createElement("textarea"));
  area.value = text;
  area.style.cssText = "position: fixed; top: 0; opacity: 0";
  area.select();
  const copied = document.execCommand("copy");
  area.remove();
  if (!copied) throw new Error("not copied");
}

// The outcome is told beside the buttons, which never move, so a second click hits the same one.
for (const row of document.querySelectorAll(".copy")) {
  const status = row.querySelector("[role=status]"), label = status.textContent;
  let timer;
  for (const button of row.querySelectorAll("button")) {
    button.addEventListener("click", async () => {
      status.textContent = await copy(button.dataset.copy).then(() => "Copied", () => "Blocked");
      clearTimeout(timer);
      timer = setTimeout(() => { status.textContent = label; }, 1500);
    });
  }
}

// Label columns stay in view side by side. If they would fill the view, later ones cover the rest.
function pinLabels(box) {
  const widths = [...box.querySelectorAll("tbody tr:first-child th")].map(cell => cell.offsetWidth);
  const fit = widths.reduce((a, b) => a + b, 0) < 0.6 * box.clientWidth;
  let left = 0;
  widths.forEach((width, column) => {
    box.style.setProperty(`--left-${column + 1}`, `${fit ? left : 0}px`);
    left += width;
  });
}

function measure() {
  for (const box of document.querySelectorAll(".scroll")) {
    box.parentElement.classList.toggle("wide", box.scrollWidth > box.clientWidth + 1);
    pinLabels(box);
  }
}
measure();
addEventListener("resize", measure);

const folds = [...document.querySelectorAll("details")];
for (const fold of folds) fold.addEventListener("toggle", measure);

function unfold(hash) {
  const fold = document.getElementById(decodeURIComponent(hash.slice(1)))?.querySelector("details");
  if (fold) fold.open = true;
}
unfold(location.hash);
addEventListener("hashchange", () => unfold(location.hash));
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", () => unfold(link.hash));
}

let closed = [];
addEventListener("beforeprint", () => {
  closed = folds.filter(fold => !fold.open);
  for (const fold of closed) fold.open = true;
});
addEventListener("afterprint", () => { for (const fold of closed) fold.open = false; });
