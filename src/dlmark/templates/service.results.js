// The cards that show results.
function downloadButton(label, name, content) {
  const button = element("button", label);
  button.onclick = () => {
    const href = URL.createObjectURL(new Blob([content]));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10000);
  };
  return button;
}

// Short enough for any file system, at four bytes a character.
function fileStem(documentName, place = []) {
  const plain = (text, most) => Array.from(text.replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim()).slice(0, most).join("");
  return `${plain(documentName, 30)} ${plain(place.join(" "), 28)}`.trim().replace(/ +/g, "-") || "document";
}

function formatP(log10) {
  return log10 > -3 ? (10 ** log10).toPrecision(2) : `under 1e${Math.ceil(log10)}`;
}

function jumpTo(target, label) {
  target.tabIndex = -1;
  const link = Object.assign(element("a", label), { href: "#results" });
  link.onclick = (event) => {
    event.preventDefault();
    target.scrollIntoView();
    target.focus({ preventScroll: true });
  };
  return link;
}

function listItem(...content) {
  const item = element("li", "");
  item.append(...content);
  return item;
}

function standingOf(found) {
  const isPartly = found.verdict === "contains marked text";
  if (found.compromised_since && !isPartly) return "under a compromised key";
  return (found.confirmed ? "confirmed" : "not confirmed") + (found.compromised_since ? ", and in part under a compromised key" : "");
}

function scoresOf(found) {
  if (!("log10_p" in found)) return [];
  const tag = found.tag !== null && `tag ${found.tag}${found.token_name ? ` (${found.token_name})` : ""}`;
  return [`p-value ${formatP(found.log10_p)}`, "tokens" in found && `${found.tokens} tokens`, tag].filter(Boolean);
}

function passages({ spans }, text) {
  if (!spans?.length) return [element("p", whyNoPassage(spans), "quiet")];
  const box = element("div", "", "text"), list = element("ol", "");
  box.dir = "auto";
  const characters = text === undefined ? null : Array.from(text); // offsets count code points
  let done = 0;
  for (const [index, span] of spans.entries()) {
    box.append(characters ? characters.slice(done, span.start).join("") : done ? "\n\n" : "");
    const mark = element("mark", characters ? characters.slice(Math.max(done, span.start), span.end).join("") : span.text);
    box.append(mark);
    list.append(listItem(jumpTo(mark, `Passage ${index + 1}`), `: ${[...scoresOf(span), standingOf(span)].join(", ")}`));
    done = span.end;
  }
  if (characters) box.append(characters.slice(done).join(""));
  return [element("h3", `${spans.length} marked passage${spans.length > 1 ? "s" : ""}`), list, element("p", "Where a passage begins and ends is an estimate, and may be off by a few sentences.", "quiet"), box];
}

function whyNoPassage(spans) {
  if (spans) return "No passage is shown, because none stands out alone: the text is short, or the mark is spread thinly over it. The finding is for the text as a whole.";
  if (session.signed_in && !session.sees_passages) return "No passage is shown, because your token’s role does not allow it.";
  return "No passage is shown, because this was checked without signing in.";
}

// Only what the receipt says.
function placeOf(result) {
  return [result.id ?? "", result.source?.replace(/:(\d+)$/, ", row $1"), result.part, result.row && `row ${result.row}`].filter((one) => one || one === 0);
}

function columnOf({ field }) {
  if (!field || field === "text") return [];
  return [/^column [A-Z]+$/.test(field) ? field : `column “${shortened(field)}”`];
}

// All of them, so that nobody has to trust a guess at which one is the name.
function cellsOf({ cells = {}, field }) {
  const others = Object.entries(cells).filter(([column]) => column !== field);
  return others.map(([column, cell]) => `${shortened(column)}: ${cell}`).join(" · ");
}

function warnings(result) {
  const said = [];
  if (result.keys_not_tried) said.push(`Keys that could not be tried: ${result.keys_not_tried.join(", ")}. Their marks were not looked for, so tell the provider.`);
  if (result.unread) said.push(`Not read: ${result.unread.join("; ")}. The verdict says nothing about that.`);
  if (result.guessed_encoding) said.push(`The file is not UTF-8, and was read as ${result.guessed_encoding}, which is a guess. Save it as UTF-8 to be sure.`);
  return said.map((words) => element("p", words, "found"));
}

// Of a pasted `text`, or of one result for the file `fileName`.
function describe(result, { text, fileName, isBrief }) {
  const card = element("article", ""), place = [...placeOf(result), ...columnOf(result)];
  if (result.error) {
    card.append(element("h2", "Could not be read"), element("p", `${place.join(", ")}: ${result.error}`));
    return card;
  }
  const [heading, ...meaning] = document.querySelector(`[data-verdict="${result.verdict}"]`).content.cloneNode(true).children;
  if (result.partial) heading.append(", in only a part");
  card.append(heading);
  if (cellsOf(result)) card.append(element("p", cellsOf(result), "caveat"));
  if (fileName) card.append(element("p", [fileName, ...place].join(", "), "quiet"));
  if (result.places) card.append(element("p", `Found in ${result.places.join(", ")}.`, "quiet"));
  if (result.skipped) card.append(element("p", `Skipped on purpose: ${result.skipped.join("; ")}.`, "quiet"));
  card.append(...warnings(result));
  if (!isBrief) card.append(meaning[0]);
  if (result.caveat) card.append(element("p", result.caveat, "caveat"));
  if (!isBrief) card.append(...meaning.slice(1));
  if ("log10_p" in result) card.append(element("p", scoresOf(result).join(", "), "quiet"));
  if (result.tag_note) card.append(element("p", result.tag_note));
  if (result.watermarked) card.append(...passages(result, text));
  const stem = fileName ? fileStem(fileName, [...placeOf(result), ...(result.field && result.field !== "text" ? [result.field] : [])]) : `text-${result.receipt.sha256.slice(0, 8)}`;
  card.append(downloadButton("Download receipt", `${stem}.receipt.json`, JSON.stringify(result.receipt, null, 2)));
  // A receipt holds the hash of these very bytes, which saving from an editor may change.
  if (text !== undefined) card.append(downloadButton("Download the text as checked", `${stem}.txt`, text));
  return card;
}

function describeFile({ results, summary }, fileName) {
  // What a verdict means is said once, at the first result that has it.
  const isRepeat = (result, index) => results.findIndex((other) => other.verdict === result.verdict) < index;
  const isSkipped = (result) => result.error && result.skipped;
  const cards = results.map((result, index) => !isSkipped(result) && describe(result, { fileName, isBrief: isRepeat(result, index) }));
  if (results.length === 1 && !summary.left_out) return cards;
  const listed = (heading, isListed, remarkOn) => {
    const list = element("ul", "");
    for (const [index, result] of results.entries()) {
      if (!isListed(result)) continue;
      const label = [...placeOf(result), ...columnOf(result)].join(", ") || fileName;
      list.append(listItem(cards[index] ? jumpTo(cards[index], label) : label, `: ${remarkOn(result)}`, element("div", cellsOf(result))));
    }
    return list.children.length ? [element("h3", heading), list] : [];
  };
  const top = element("article", ""), columns = [...new Set(results.map((result) => result.field).filter(Boolean))];
  const receipts = results.filter((result) => result.receipt).map((result) => result.receipt);
  top.append(
    element("h2", `Summary of ${fileName}`),
    ...(columns.length ? [element("p", `Checked: ${columns.map(shortened).join(", ")}`, "quiet")] : []),
    ...summary.in_words.map((line) => element("p", line)),
    ...listed("Flagged", (result) => result.watermarked, standingOf),
    ...listed(`${summary.problems} could not be read`, (result) => result.error && !result.skipped, (result) => result.error),
    ...listed("Not read in full", (result) => result.unread, (result) => result.unread.join("; ")),
    ...listed("Skipped on purpose", isSkipped, (result) => result.error),
    downloadButton("Download all receipts", `${fileStem(fileName)}.receipts.json`, JSON.stringify(receipts, null, 2)),
  );
  return [top, ...cards.filter(Boolean)];
}

function shortened(heading) {
  const characters = Array.from(heading.trim());
  return characters.length > 60 ? `${characters.slice(0, 40).join("")}…${characters.slice(-19).join("")}` : heading;
}
