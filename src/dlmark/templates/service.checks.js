// Checking a text or a file.
const MOST_SECONDS_WAITED = 120;
const SPARE_SECONDS = 10; // beyond the server's own limits
let latestCheck = new AbortController();
let table = null; // the file, and any answer with the choices and the session that it is for

// Also drops an answer that is still on its way, which must not pass for that of a later text.
function forgetVerdict() {
  latestCheck.abort();
  latestCheck = new AbortController();
  $("results").replaceChildren();
  $("status").textContent = "";
  clearErrors();
  return latestCheck.signal;
}

async function countDown({ status, message, retryAfter }, signal) {
  const cause = status === 429 ? `Waiting, because ${message.split(";")[0]}` : "The server is busy";
  const clock = element("span", ""), end = Date.now() + 1000 * retryAfter, refused = token;
  clock.setAttribute("aria-live", "off"); // or a screen reader would count along
  clock.textContent = retryAfter;
  $("status").replaceChildren(`${cause}. Trying again in `, clock, " s…");
  $("status").scrollIntoView({ block: "nearest" });
  // A token has a limit of its own, so signing in ends the wait.
  for (let left; token === refused && (left = end - Date.now()) > 0; signal.throwIfAborted()) {
    clock.textContent = Math.ceil(left / 1000);
    await new Promise((resolve) => setTimeout(resolve, 250));
  }
}

// Asks once more if the server names a time that is near.
async function patiently(request, signal) {
  for (let tries = 1; ; tries++) {
    say("status", "Checking…");
    try {
      return await request(signal);
    } catch (error) {
      if (signal.aborted || tries > 1 || !error.retryAfter || error.retryAfter > MOST_SECONDS_WAITED) throw error;
      await countDown(error, signal);
    }
  }
}

async function check(request, show) {
  const signal = forgetVerdict();
  const outcome = await patiently(request, signal).catch((error) => error);
  if (signal.aborted) return;
  $("status").textContent = "";
  if (!(outcome instanceof Error)) {
    show(outcome);
    openResults();
  } else if (outcome.table && $("table").hidden) {
    offerColumns(outcome.table);
    $("field").focus();
    say("error", `Not checked: ${outcome.message}. Choose the column to check.`);
  } else {
    const advice = outcome.status === 429 && !session.signed_in ? ", or sign in" : "";
    say("error", `Not checked: ${outcome.message}${advice}.`);
  }
}

function openResults() {
  $("results").focus({ preventScroll: true });
  $("results").scrollIntoView({ block: "start" });
}

function checkText(text) {
  forgetTable();
  check(async (signal) => {
    if (!text.trim()) throw new Error("paste a text first");
    if (!text.isWellFormed()) throw new Error("the text holds half of a character; paste it again");
    return ask("v1/detect", +LIMITS.jobSeconds + SPARE_SECONDS, { body: JSON.stringify({ text }), signal });
  }, (result) => $("results").replaceChildren(describe(result, { text })));
}

function checkFiles([file, ...others]) {
  if (!file) return;
  forgetTable();
  if (others.length) {
    forgetVerdict();
    return say("error", "Not checked: drop one file at a time, or put them in a zip archive.");
  }
  table = { file };
  checkFile({});
}

function checkFile(choices) {
  const { file } = table;
  table = { file };
  check(async (signal) => {
    if (file.size > LIMITS.mostMegabytes * 2 ** 20) throw new Error(`the file is larger than ${LIMITS.mostMegabytes} MB`);
    const body = await file.arrayBuffer().catch(() => { throw new Error("the file cannot be opened; it may be a folder, or have changed since it was chosen"); });
    const query = new URLSearchParams({ name: file.name, cells: true, ...choices });
    const seconds = +LIMITS.uploadSeconds + 2 * LIMITS.jobSeconds + SPARE_SECONDS; // to read, and to judge
    return ask(`v1/detect/file?${query}`, seconds, { body, type: "application/octet-stream", signal });
  }, (answer) => {
    if (answer.columns && $("table").hidden) offerColumns(answer);
    table = { file, answer, session, choices };
    showFile();
  });
}

function showFile() {
  $("results").replaceChildren(...describeFile(table.answer, table.file.name));
}

function chosenColumns() {
  const field = $("field").value, id_field = $("id-field").value;
  return { ...(field && { field }), ...(id_field && { id_field }) };
}

// A receipt is signed for the columns that were sent, so no other choice may be shown beside it.
function hasAnswer() {
  return table.session === session && JSON.stringify(table.choices) === JSON.stringify(chosenColumns());
}

function offerColumns({ columns }) {
  const fill = (id, first) => $(id).replaceChildren(new Option(first, ""), ...columns.map((name) => new Option(shortened(name), name)));
  fill("field", "Find the texts for me");
  fill("id-field", "Row number, and any column “id”");
  $("table-name").textContent = table.file.name;
  $("table").hidden = false;
}

function forgetTable() {
  table = null;
  $("table").hidden = true;
  for (const id of ["table-name", "field", "id-field"]) $(id).replaceChildren();
}

// Not for someone who is signed in: a reload signs them out, and their work must go with them.
function keepText() {
  keep("text", session.signed_in ? "" : $("text").value);
}

function forgetWork() {
  forgetVerdict();
  forgetTable();
  for (const form of document.forms) renewFields(form);
  keepText();
  document.dispatchEvent(new Event("forget"));
}

$("text").value = kept("text");
$("check").onsubmit = (event) => {
  event.preventDefault();
  checkText($("text").value);
};
$("check").oninput = () => {
  forgetVerdict();
  forgetTable();
  keepText();
};
$("clear").onclick = () => {
  forgetWork();
  $("text").focus();
};
$("table").onsubmit = (event) => {
  event.preventDefault();
  clearErrors();
  if (hasAnswer()) openResults();
  else checkFile(chosenColumns());
};
$("table").onchange = () => {
  forgetVerdict();
  if (hasAnswer()) showFile();
  else say("status", "Press “Check again” to get results and receipts for these columns.");
};
$("file").onchange = () => {
  checkFiles($("file").files);
  $("file").value = ""; // so that the same file can be chosen again
};
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") checkFiles(event.dataTransfer.files);
};
