// Takes the key from the link or asks for it, and then runs the console.

import { apiKey } from "./api.js";
import { setChildren } from "./dom.js";
import { shell } from "./shell.js";
import { signInPage } from "./sign-in.js";
import { applyTheme } from "./theme.js";

let signedIn = null;

function open() {
  signedIn = new AbortController();
  setChildren(document.body, shell({ signal: signedIn.signal, signOut }));
}

function signOut(problem = "") {
  signedIn?.abort();
  signedIn = null;
  apiKey.forget();
  document.title = "turnlog";
  setChildren(document.body, signInPage(problem, open));
  document.querySelector("input").focus();
}

const linked = new URLSearchParams(location.search).get("key");
if (linked) {
  apiKey.set(linked);
  // The address bar is copied, bookmarked and seen over shoulders.
  history.replaceState(null, "", location.pathname + location.hash);
}
addEventListener("signedout", () => signedIn && signOut("The gateway did not accept that key."));
applyTheme();
if (/^[!-~]+$/.test(apiKey.get() ?? "")) open();
else signOut();
