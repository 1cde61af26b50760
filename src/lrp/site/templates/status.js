// The key stays in this tab's storage, and travels only in a header.
const EVERY_MS = 3000;
const notice = document.getElementById("notice");
let timer;

function say(text) {
  notice.textContent = text;
  notice.hidden = !text;
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  const shown = document.querySelector("main");
  if (!fresh) throw new Error("The answer is not this page.");
  const scrolled = [...shown.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  shown.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((table, at) => (table.scrollLeft = scrolled[at] ?? 0));
}

async function refresh() {
  clearTimeout(timer);
  const key = sessionStorage.getItem("lrp-key");
  try {
    if (!document.hidden && (getSelection().isCollapsed || document.querySelector("form"))) {
      const headers = key ? { Authorization: `Bearer ${key}` } : {};
      const signal = AbortSignal.timeout(15000);
      const answer = await fetch(location.pathname, { headers, signal, cache: "no-store" });
      show(await answer.text());
      if (answer.status === 401) {
        sessionStorage.removeItem("lrp-key");
        return say("That is not the admin's key.");
      }
      say("");
    }
  } catch {
    say("The gateway does not answer, so this page is out of date. Trying again.");
  }
  clearTimeout(timer);
  timer = setTimeout(refresh, EVERY_MS);
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = document.getElementById("key").value.trim();
  sessionStorage.setItem("lrp-key", typed.replace(/[^ -~]/g, "?")); // a header takes no others
  refresh();
});

if (sessionStorage.getItem("lrp-key") || !document.querySelector("form")) refresh();
