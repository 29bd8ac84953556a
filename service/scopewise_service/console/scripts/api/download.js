// A plain link can't carry a key, so files are fetched first and then handed to the browser.

import { h } from "../lib/dom.js";
import { getBlob } from "./http.js";

const KEPT_MS = 5 * 60_000;

export async function download(path, name) {
  h("a", { href: await blobAddress(path), download: name }).click();
}

export async function openInTab(path) {
  // A tab may be opened only during the click.
  const tab = window.open();
  if (!tab) throw new Error("The browser blocked the new tab. Allow pop-ups for this page.");
  try {
    tab.location = await blobAddress(path);
  } catch (error) {
    tab.close();
    throw error;
  }
}

async function blobAddress(path) {
  const address = URL.createObjectURL(await getBlob(path));
  setTimeout(() => URL.revokeObjectURL(address), KEPT_MS);
  return address;
}
