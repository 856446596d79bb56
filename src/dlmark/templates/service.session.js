// Signing in and out.
const SESSION_SECONDS = 15; // for an answer, and between looks at whether the token still holds

function showSession(next) {
  session = next;
  $("signing-in").hidden = session.signed_in;
  $("sign-out").hidden = !session.signed_in;
  $("account").classList.toggle("signed-in", session.signed_in);
  $(session.signed_in ? "check" : "about").before($("account"));
  $("writing").hidden = !session.can_generate;
  keep("signed in", session.signed_in);
  keepText();
  document.dispatchEvent(new Event("session"));
}

function inWords({ name, roles, sees_passages, sees_scores, can_generate, can_trace, limit }) {
  const seen = sees_scores ? "verdicts, passages and scores" : sees_passages ? "verdicts and passages, but no scores" : "verdicts, but no passages or scores";
  return `Signed in${name ? ` as ${name}` : ""}. Role${roles.length > 1 ? "s" : ""}: ${roles.join(", ")}. `
    + `You see ${seen}, for up to ${limit}.${can_generate ? " You can write marked text." : ""}${can_trace ? " You can trace texts to their answers." : ""}`;
}

function signOut() {
  token = null;
  showSession(ANONYMOUS);
  forgetWork();
}

function signOutRevoked() {
  signOut();
  $("text").focus();
  say("error", "The token is no longer valid, so you were signed out and the page was cleared.");
}

// A page that is left open must not go on showing what its token no longer allows.
async function lookAtToken() {
  const asked = token, now = token && await ask("v1/session", SESSION_SECONDS).catch(() => null);
  if (!now || token !== asked || inWords(now) === inWords(session)) return;
  if (!now.signed_in) return signOutRevoked();
  forgetVerdict();
  if (!now.can_generate) document.dispatchEvent(new Event("forget"));
  showSession(now);
  say("session", `Your access has changed, so earlier results were cleared. ${inWords(now)}`);
}

let latestSignIn = new AbortController();

async function signIn(typed, signal) {
  if (!typed) throw new Error("type the token first");
  // A header cannot hold these, and the browser's refusal would pass for a network fault.
  if (/[^!-~]/.test(typed)) throw new Error("the token has a space or a character that no token has; copy it again");
  say("session", "Signing in…");
  const next = await ask("v1/session", SESSION_SECONDS, { bearer: typed, signal });
  if (!next.signed_in) throw new Error("the token is not valid");
  return next;
}

$("sign-in").onsubmit = async (event) => {
  event.preventDefault();
  latestSignIn.abort();
  latestSignIn = new AbortController();
  clearErrors();
  const typed = $("token").value.trim(), { signal } = latestSignIn;
  const outcome = await signIn(typed, signal).catch((error) => error);
  if (signal.aborted) return;
  if (outcome instanceof Error) {
    $("session").classList.add("fault");
    return say("session", `Not signed in: ${outcome.message}.`);
  }
  token = typed;
  renewFields($("sign-in"));
  showSession(outcome);
  $("session").textContent = inWords(outcome);
  $("session").focus({ preventScroll: true });
  scrollTo(0, 0);
  $("session").scrollIntoView({ block: "nearest" });
};
$("sign-in").oninput = clearErrors;
$("sign-out").onclick = () => {
  signOut();
  $("token").focus();
  say("session", "Signed out. The page was cleared.");
};
history.scrollRestoration = "manual"; // no result outlives a reload, and the next message must be seen
if (kept("signed in")) {
  keep("signed in", false);
  say("error", "The page was loaded again, so you were signed out and it was cleared.");
}
setInterval(lookAtToken, 1000 * SESSION_SECONDS);
addEventListener("focus", lookAtToken);
// A page that the browser kept whole may hold a token that was signed out since.
addEventListener("pageshow", (event) => event.persisted && location.reload());
