"use strict";
// The tracing form. It builds on page.js.
const REMARKS = { changed: "Changed", added: "Added", shared: "Shared by many answers" };
const MOST_QUOTED = 2000;
let latestTrace = new AbortController();

// Also drops an answer that is still on its way.
function clearTrace() {
  latestTrace.abort();
  latestTrace = new AbortController();
  $("traced").replaceChildren();
  $("trace-status").textContent = $("trace-error").textContent = "";
  return latestTrace.signal;
}

function answerInWords({ id, index, time, caller, user, from_prompt }) {
  return [`${id}${index ? ` (choice ${index})` : ""}`, time, caller && `caller ${caller}`, user && `user ${user}`, from_prompt && "copied from its prompt"]
    .filter(Boolean).join(", ");
}

// Offsets count code points. Changed and added sentences are marked.
function quoted(passage, changes) {
  const letters = [...passage.text], box = element("div", "", "text");
  const part = (start, end) => letters.slice(start - passage.start, end - passage.start).join("");
  let done = passage.start;
  for (const { start, end } of changes.filter((one) => one.end > passage.start && one.start < passage.end)) {
    box.append(part(done, Math.max(start, done)), start === end ? element("mark", "[…] ") : element("mark", part(Math.max(start, done), end)));
    done = end;
  }
  box.append(part(done, passage.end));
  return Object.assign(box, { dir: "auto" });
}

function describeTrace(result, isNamed) {
  const article = element("article", "");
  if (isNamed) article.append(element("p", [result.source, result.field].filter(Boolean).join(", "), "quiet"));
  if (result.error) {
    article.append(element("p", `Not traced: ${result.error}.`, "fault"));
    return article;
  }
  article.append(element("h3", result.verdict[0].toUpperCase() + result.verdict.slice(1), result.traced ? "found" : ""));
  for (const passage of result.passages) {
    article.append(...passage.sources.map((source) => element("p", `From answer ${answerInWords(result.answers[source])}:`)));
    article.append(quoted(passage, result.changes));
    if (passage.copied_words) article.append(element("p", `${passage.copied_words} of its ${passage.words} words stood in the prompt.`));
  }
  const list = element("ul", "");
  for (const { kind, start, text } of [...result.changes, ...result.shared]) {
    const shown = text.length > MOST_QUOTED ? `${text.slice(0, MOST_QUOTED).toWellFormed()}…` : text;
    list.append(element("li", kind === "cut" ? `Words of the answer are left out or moved at character ${start}.` : `${REMARKS[kind]}: ${shown}`));
  }
  for (const likeness of result.resembles) {
    list.append(element("li", `Resembles answer ${answerInWords(likeness)}: ${Math.round(100 * likeness.similarity)}% alike.`));
  }
  if (list.children.length) article.append(list);
  if (result.unread) article.append(element("p", `Not read: ${result.unread.join(", ")}.`, "caveat"));
  article.append(...result.caveats.map((caveat) => element("p", caveat, "caveat")));
  return article;
}

async function runTrace(request) {
  const signal = clearTrace();
  say("trace-status", "Tracing…");
  const outcome = await request(signal).catch((error) => error);
  if (signal.aborted) return;
  $("trace-status").textContent = "";
  if (outcome instanceof Error) return say("trace-error", `Not checked: ${outcome.message}.`);
  $("traced").replaceChildren(...(outcome.results ?? [outcome]).map((result) => describeTrace(result, outcome.results)));
  $("traced").focus({ preventScroll: true });
  $("traced").scrollIntoView({ block: "start" });
}

document.addEventListener("forget", clearTrace);
document.addEventListener("session", () => {
  $("tracing").hidden = !session.can_trace;
  if (!session.can_trace) clearTrace();
});
$("trace").oninput = clearTrace;
$("trace").onsubmit = (event) => {
  event.preventDefault();
  const text = $("trace-text").value;
  runTrace(async (signal) => {
    if (!text.trim()) throw new Error("paste a text first");
    return ask("v1/trace", +LIMITS.jobSeconds + SPARE_SECONDS, { body: JSON.stringify({ text }), signal });
  });
};
$("trace-file").onchange = () => {
  const [file] = $("trace-file").files;
  if (!file) return;
  runTrace(async (signal) => {
    if (file.size > LIMITS.mostMegabytes * 2 ** 20) throw new Error(`the file is larger than ${LIMITS.mostMegabytes} MB`);
    const seconds = +LIMITS.uploadSeconds + 2 * LIMITS.jobSeconds + SPARE_SECONDS;
    return ask(`v1/trace/file?${new URLSearchParams({ name: file.name })}`, seconds, { body: await file.arrayBuffer(), type: "application/octet-stream", signal });
  });
  $("trace-file").value = ""; // so that the same file can be chosen again
};
