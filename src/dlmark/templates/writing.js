"use strict";
// The writing form. It builds on page.js.
const MOST_SILENT_SECONDS = 180; // an output may have to wait for its turn
const BLANKS = /░[\s░]*░/g; // a draft has one for every word to come
let latestWriting = new AbortController();
let written = ""; // what is final of the answer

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

// Hanging up on a run frees its place, and keeps the rest of its text and its errors off the page.
function hangUp() {
  latestWriting.abort();
  latestWriting = new AbortController();
  $("stop").hidden = true;
}

function showText(text) {
  const isFirst = $("draft").hidden;
  $("draft").textContent = text;
  $("draft").hidden = !text;
  if (text && isFirst) $("draft").scrollIntoView({ block: "center" });
}

function clearWriting() {
  hangUp();
  clearErrors();
  showText(written = "");
  $("writing-status").textContent = $("copied").textContent = "";
  $("written").hidden = true;
}

function finish(...remarks) {
  hangUp();
  showText(written);
  $("written").hidden = !written;
  const status = $("writing-status").textContent = remarks.filter(Boolean).join(" ");
  $("written").scrollIntoView({ block: "nearest" });
  say("writing-status", status); // it comes first, if there is no room for both
}

// Gives the choice that ends the answer.
async function write(prompt, signal) {
  const request = {
    messages: [{ role: "user", content: prompt }],
    stream: true,
    stream_options: { include_drafts: true },
  };
  const response = await inTime(MOST_SILENT_SECONDS, call("v1/chat/completions", { body: JSON.stringify(request), signal }));
  let last;
  for await (const { error, choices } of serverEvents(response, signal)) {
    if (error) throw new Error(error.message);
    [last] = choices;
    written += last.delta.content ?? "";
    showText(last.draft?.replace(BLANKS, "░") ?? written);
  }
  return last;
}

document.addEventListener("forget", clearWriting);
$("generate").oninput = clearErrors;
$("generate").onsubmit = async (event) => {
  event.preventDefault();
  clearWriting();
  const { signal } = latestWriting;
  $("stop").hidden = false;
  say("writing-status", "Writing…");
  const outcome = await write($("prompt").value, signal).catch((error) => error);
  if (signal.aborted) return;
  if (outcome instanceof Error) {
    finish();
    say("writing-error", `${written ? "Not finished" : "Not written"}: ${outcome.message}.`);
  } else if (!written) finish("The model wrote nothing.");
  else {
    finish(
      outcome.finish_reason === "length" && "The text was cut off at the server’s limit on length.",
      outcome.watermark?.key_id === null && "This text was left unmarked, because only a share of this token’s requests is marked.",
      outcome.watermark?.key_id && !outcome.watermark.detectable && "This text carries too little of the mark to be detected. A longer one would carry more.",
    );
  }
};
$("stop").onclick = () => {
  finish(written ? "Stopped. The text is not finished, and may be too short to be detected." : "Stopped.");
  $("prompt").focus({ preventScroll: true });
};
$("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText(written);
    say("copied", "Copied.");
  } catch { // a page that comes over plain HTTP has no clipboard
    getSelection().selectAllChildren($("draft"));
    say("copied", document.execCommand("copy") ? "Copied." : "The text is selected; press Ctrl+C.");
  }
};
$("check-draft").onclick = () => {
  $("text").value = written;
  keepText();
  checkText($("text").value);
};
