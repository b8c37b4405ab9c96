// JupyterLab scrolls to a link's target itself, and would leave the folds round it closed.
window.evallibOpensFolds ??= (click) => {
  const link = click.target.closest?.('.ev a[href^="#"]');
  const target = link && document.getElementById(link.getAttribute("href").slice(1));
  for (let one = target; one; one = one.parentElement) {
    if (one.tagName === "DETAILS") one.open = true;
  }
};
document.addEventListener("click", window.evallibOpensFolds, true);
