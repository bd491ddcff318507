// Keeps the parts of a page that are marked data-live up to date, and asks before a final step.

const PAUSE_MS = 2000;
const FOCUSABLE = "a, button, input, select";
const served = new Map([...document.querySelectorAll("[data-live]")].map((p) => [p.id, p.innerHTML]));

function renew(part, fresh) {
  if (served.get(part.id) === fresh.innerHTML) return;
  served.set(part.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) && document.activeElement;
  part.replaceChildren(...fresh.childNodes);
  // Focus goes back only to the same control: Enter must never meet another one in its place.
  const same = focused && [...part.querySelectorAll(FOCUSABLE)].find((one) => one.isEqualNode(focused));
  if (same) same.focus({ preventScroll: true });
}

async function refresh() {
  const answer = await fetch(location.href, { headers: { "X-Live": "1" } });
  if (answer.redirected) return location.assign(answer.url);
  if (!answer.ok) throw new Error(answer.statusText);
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  for (const id of served.keys()) {
    const fresh = page.getElementById(id);
    if (!fresh) return location.reload();
    renew(document.getElementById(id), fresh);
  }
}

async function keepLive() {
  if (!document.hidden) {
    const isCurrent = await refresh().then(() => true, () => false);
    document.getElementById("offline").hidden = isCurrent;
  }
  setTimeout(keepLive, PAUSE_MS);
}

if (served.size) setTimeout(keepLive, PAUSE_MS);

document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});

// A browser shows no answer that comes while it is still sending, so it is told the limit here.
document.querySelector("[data-most-mb]")?.addEventListener("change", ({ target }) => {
  const megabytes = [...target.files].reduce((sum, file) => sum + file.size, 0) / 2 ** 20;
  const isTooMuch = megabytes > Number(target.dataset.mostMb) || target.files.length > 1000;
  target.setCustomValidity(isTooMuch ? "This is past the limit. Choose fewer files, or zip them." : "");
});
