for (const input of document.querySelectorAll(".slider input")) {
  const figure = input.closest("figure");
  const readings = [...figure.querySelectorAll(".readings")];
  const drawn = figure.querySelectorAll('g[id*="-step-"]');
  input.hidden = false;
  input.addEventListener("input", () => {
    const step = input.valueAsNumber, value = readings[step].dataset.value;
    for (const group of drawn) group.style.display = group.id.includes(`-step-${step}-`) ? "inline" : "none";
    readings.forEach((list, position) => { list.hidden = position !== step; });
    input.labels[0].querySelector("b").textContent = value;
    input.setAttribute("aria-valuetext", value);
  });
}
