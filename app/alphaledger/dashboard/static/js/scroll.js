// Back and Forward return to where the reader was. The browser can't do it: the page is empty at that moment.

const KEY = "alphaledger.scroll";
let visit;

history.scrollRestoration = "manual";

function leave() {
  if (visit) sessionStorage.setItem(`${KEY} ${visit}`, scrollY);
}
window.addEventListener("pagehide", leave);

/** Call it before a page replaces the last. Call what it returns after each draw. */
export function followScroll() {
  leave();
  visit = history.state?.visit ?? String(Math.random());
  history.replaceState({ ...history.state, visit }, "");
  let wanted = Number(sessionStorage.getItem(`${KEY} ${visit}`));
  // The page may never be as long again, and must not pull against the reader.
  const settle = () => (wanted = undefined);
  for (const type of ["wheel", "keydown", "pointerdown"])
    window.addEventListener(type, settle, { once: true });
  return () => {
    if (wanted === undefined) return;
    window.scrollTo(0, wanted);
    if (Math.abs(scrollY - wanted) < 2) settle();
  };
}
