"use strict";
// Messages and requests. The page's script is this file and the other service.*.js, end to end.
// Submitted text only ever enters the page as text nodes.
const $ = (id) => document.getElementById(id);
const LIMITS = document.body.dataset;
const ANONYMOUS = { signed_in: false, sees_passages: false, can_generate: false };
let session = ANONYMOUS;
let token = null; // in memory alone, so a reload or closing the tab signs out

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function say(id, message) {
  $(id).textContent = message;
  if (message) $(id).scrollIntoView({ block: "nearest" });
}

// A browser keeps what was typed into a field, for Ctrl+Z, for as long as that field is on the page.
function renewFields(form) {
  form.reset();
  for (const field of form.querySelectorAll("textarea, input")) field.replaceWith(field.cloneNode());
}

// The tab keeps these across Back and a reload. A browser may refuse to, or be out of room.
function keep(name, value) {
  try {
    sessionStorage.removeItem(name);
    if (value) sessionStorage.setItem(name, value);
  } catch {}
}

function kept(name) {
  try {
    return sessionStorage.getItem(name) ?? "";
  } catch {
    return "";
  }
}

function clearErrors() {
  $("error").textContent = $("writing-error").textContent = "";
  $("session").classList.remove("fault");
  if (!session.signed_in) $("session").textContent = "";
}

// Whoever catches the error hangs up.
function inTime(seconds, promise) {
  let timer;
  const late = new Promise((_, reject) => {
    const error = new Error(`the server did not answer within ${Math.ceil(seconds)} seconds; try again`);
    timer = setTimeout(reject, Math.min(1000 * seconds, 2 ** 31 - 1), error);
  });
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}

async function call(path, { body, type = "application/json", bearer = token, signal } = {}) {
  const headers = { "Content-Type": type, ...(bearer && { Authorization: `Bearer ${bearer}` }) };
  const response = await fetch(path, { method: body === undefined ? "GET" : "POST", headers, body, signal })
    .catch(() => { throw new Error("the server could not be reached"); });
  if (response.ok) return response;
  if (response.status === 401 && bearer && bearer === token) signOutRevoked();
  const answer = await response.json().catch(() => ({}));
  throw Object.assign(new Error(answer.detail ?? answer.error?.message ?? `the server answered ${response.status}`), {
    status: response.status,
    table: answer.columns && answer,
    retryAfter: Number(response.headers.get("Retry-After")),
  });
}

async function ask(path, seconds, { signal, ...request } = {}) {
  const own = new AbortController();
  signal?.addEventListener("abort", () => own.abort());
  signal?.throwIfAborted();
  const answer = call(path, { ...request, signal: own.signal })
    .then((response) => response.json().catch(() => { throw new Error("the server’s answer was not complete; try again"); }));
  return inTime(seconds, answer).finally(() => own.abort());
}
