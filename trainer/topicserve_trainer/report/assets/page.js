// Folds long lists, searches the topics, and draws whichever charts the page has.

// Shows a list's first few items and a button for the rest. Returns a function that shows them all.
function fold(list) {
  const items = [...list.children];
  const rest = items.slice(Number(list.dataset.first));
  if (rest.length < 4) return () => {};
  const button = document.createElement("button");
  const unfold = () => {
    if (button.isConnected) for (const item of rest) item.hidden = false;
    button.remove();
  };
  for (const item of rest) item.hidden = true;
  button.textContent = `Show all ${items.length} ${list.dataset.of}`;
  button.addEventListener("click", unfold);
  addEventListener("beforeprint", unfold);
  (list.closest(".scroll") ?? list).after(button);
  return unfold;
}

const unfolders = new Map([...document.querySelectorAll("[data-first]")].map((list) => [list, fold(list)]));
const cards = document.getElementById("topic-cards");
const search = document.getElementById("topic-search");

function showTopics(query) {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const wanted = plain(query.trim());
  unfolders.get(cards)();
  for (const card of cards.children) {
    card.hidden = ![...card.querySelectorAll("bdi")].some((text) => plain(text.textContent).includes(wanted));
  }
  document.getElementById("no-topics").hidden = Boolean(cards.querySelector(".topic:not([hidden])"));
}

// A link may lead to a topic that is folded away or filtered out.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target?.matches(".topic[hidden]")) return;
  search.value = "";
  showTopics("");
  target.scrollIntoView();
}

search.hidden = false;
search.addEventListener("input", () => showTopics(search.value));
addEventListener("click", (event) => reveal(event.target.closest("a")?.hash ?? ""));
reveal(location.hash);

const CHARTS = { map: drawMap, confusion: drawConfusion, calibration: drawCalibration, authors: drawAuthors, history: drawHistory };
addEventListener("load", async () => {
  for (const [name, draw] of Object.entries(CHARTS)) {
    const element = document.getElementById(`${name}-chart`);
    await new Promise((resume) => setTimeout(resume)); // Lets the page paint and scroll meanwhile.
    if (element) await draw(element, data[name]);
  }
  document.body.classList.add("drawn");
  document.getElementById(location.hash.slice(1))?.scrollIntoView(); // The charts have moved it.
});
