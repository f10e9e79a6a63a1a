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

for (const button of document.querySelectorAll("button[data-copy]")) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    button.textContent = await copy(button.dataset.copy).then(() => "Copied", () => "Blocked");
    setTimeout(() => { button.textContent = label; }, 1500);
  });
}

function markWide() {
  for (const box of document.querySelectorAll(".scroll")) {
    box.parentElement.classList.toggle("wide", box.scrollWidth > box.clientWidth + 1);
  }
}
markWide();
addEventListener("resize", markWide);
