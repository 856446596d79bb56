"use strict";
// The writing form. It builds on page.js.
const MOST_SILENT_SECONDS = 180; // an output may have to wait for its turn
let latestWriting = new AbortController();

async function* serverEvents(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream(), { signal }).getReader();
  let pending = "";
  for (let chunk; !(chunk = await inTime(MOST_SILENT_SECONDS, reader.read())).done; ) {
    const events = (pending + chunk.value).split("\n\n");
    pending = events.pop();
    for (const event of events) {
      signal.throwIfAborted();
      if (event === "data: [DONE]") return;
      yield JSON.parse(event.slice("data: ".length));
    }
  }
  throw new Error("the connection was lost");
}

// Hanging up on an earlier run frees its place, and keeps its text and its errors off the page.
function clearWriting() {
  latestWriting.abort();
  latestWriting = new AbortController();
  clearErrors();
  $("writing-status").textContent = $("draft").textContent = "";
  $("draft").hidden = $("check-draft").hidden = true;
  return latestWriting.signal;
}

async function write(prompt, signal) {
  const request = {
    messages: [{ role: "user", content: prompt }],
    stream: true,
    stream_options: { include_drafts: true },
  };
  const response = await inTime(MOST_SILENT_SECONDS, call("v1/chat/completions", { body: JSON.stringify(request), signal }));
  let text = "";
  for await (const { error, choices } of serverEvents(response, signal)) {
    if (error) throw new Error(error.message);
    text += choices[0].delta.content ?? "";
    $("draft").textContent = choices[0].draft ?? text;
    $("draft").hidden = false;
  }
  return text;
}

document.addEventListener("forget", clearWriting);
$("prompt").oninput = clearErrors;
$("generate").onsubmit = async (event) => {
  event.preventDefault();
  const signal = clearWriting();
  say("writing-status", "Writing…");
  const outcome = await write($("prompt").value, signal).catch((error) => error);
  if (signal.aborted) return;
  say("writing-status", outcome === "" ? "The model wrote nothing." : "");
  if (outcome instanceof Error) {
    latestWriting.abort();
    say("writing-error", `Not written: ${outcome.message}.`);
  } else $("check-draft").hidden = !outcome;
};
$("check-draft").onclick = () => {
  $("text").value = $("draft").textContent;
  keepText();
  checkText($("text").value);
};
