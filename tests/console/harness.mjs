// Runs a scenario in headless Chromium, against the broker whose folder and address it is given.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import net from "node:net";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../../target/tools/", import.meta.url));
const { chromium } = require("playwright-core");
const mqtt = require("mqtt");

const PATIENCE_MS = 30_000;

export const {
  BROKER_FOLDER: folder,
  BROKER_PORT: port,
  BROKER_PID: pid,
  SCREENSHOTS,
} = process.env;
const read = (name) => readFileSync(path.join(folder, "batonmq-data", name), "utf8").trim();
export const origin = new URL(read("admin-url")).origin;
export const token = read("admin-token");

const browser = await chromium.launch({
  executablePath:
    process.env.PATH.split(path.delimiter)
      .map((bin) => path.join(bin, "chromium"))
      .find(existsSync) ?? assert.fail("there is no chromium on PATH"),
  args: ["--disable-gpu", "--disable-quic"],
});
export const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
page.setDefaultTimeout(PATIENCE_MS);

const faults = [];
const expected = [];
page.on("pageerror", (error) => faults.push(`uncaught: ${error.stack}`));
page.on(
  "console",
  (line) =>
    ["error", "warning"].includes(line.type()) &&
    faults.push(`${line.text()} at ${line.location().url}`),
);
page.on("request", (request) => {
  if (new URL(request.url()).origin !== origin) faults.push(`left the origin: ${request.url()}`);
  if (request.url().includes(token)) faults.push("the token is in a URL");
});

/** Runs `steps`, and fails if the browser logged an error or asked another origin for anything. */
export async function scenario(steps) {
  try {
    // MQTT.js would wait for an acknowledgement for ever.
    const stuck = sleep(10 * PATIENCE_MS).then(() => assert.fail("the scenario is stuck"));
    await Promise.race([steps(), stuck]);
    assert.deepEqual(
      faults.filter((fault) => !expected.some((pattern) => pattern.test(fault))),
      [],
    );
  } catch (error) {
    console.error(error, faults, `\nthe page reads:\n${await page.locator("body").innerText()}`);
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

/** Chromium logs each failed request as an error, also those that a scenario provokes. */
export const expectFailedRequest = (pattern) => expected.push(pattern);

export async function signIn() {
  await page.goto(origin);
  await page.getByLabel("Admin token").fill(token);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Overview" }).waitFor();
}

export const menu = (name) => page.getByRole("navigation").getByRole("link", { name }).click();
export const card = (name) => page.getByRole("region", { name, exact: true });
export const row = (text) => page.locator("tbody tr").filter({ hasText: text });
export const dialog = page.getByRole("dialog");
export const press = (name, within = page) =>
  within.getByRole("button", { name, exact: true }).click();
export const type = (label, text, within = page) =>
  within.getByLabel(label, { exact: true }).fill(text);
export const choose = (name) => page.getByRole("radio", { name, exact: true }).check();
export const see = (text, within = page) =>
  within.getByText(text).filter({ visible: true }).first().waitFor();

export async function tileReads(name, text) {
  await page
    .getByRole("group", { name, exact: true })
    .locator("strong")
    .getByText(text, { exact: true })
    .waitFor();
}

/** Presses the dialog's button, and waits for it to close. */
export async function confirm(name) {
  await press(name, dialog);
  await dialog.waitFor({ state: "detached" });
}

export async function until(what, probe) {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await probe())) {
    assert(Date.now() < deadline, `gave up waiting for ${what}`);
    await sleep(20);
  }
}

/** Saves a picture in the folder that SCREENSHOTS names, if it names one. */
export async function screenshot(name) {
  if (SCREENSHOTS)
    await page.screenshot({ path: path.join(SCREENSHOTS, `${name}.png`), fullPage: true });
}

/** A connected MQTT.js client, which never reconnects. `from` is a loopback address, `to` a port. */
export function connect(clientId, { from = "127.0.0.1", to = port, ...options } = {}) {
  const dial = () =>
    net.connect({ host: "127.0.0.1", port: Number(to), localAddress: from, noDelay: true });
  const client = new mqtt.MqttClient(dial, {
    clientId,
    protocolVersion: 5,
    reconnectPeriod: 0,
    ...options,
  });
  client.inbox = [];
  client.on("message", (topic, payload, { qos }) => client.inbox.push({ topic, payload, qos }));
  return new Promise((resolve, reject) =>
    client.on("connect", () => resolve(client)).on("error", reject),
  );
}

export const PERSISTENT = { clean: false, properties: { sessionExpiryInterval: 3600 } };

/** Two devices take the id from each other. Resolves to the last winner. */
export async function fight(clientId, options = {}) {
  let winner;
  for (let round = 0; round < 24; round++) {
    winner = await connect(clientId, { from: `127.0.0.${2 + (round % 2)}`, ...options });
  }
  return winner;
}

export async function api(route, method = "GET", body = undefined) {
  const headers = { Authorization: `Bearer ${token}` };
  const request = { method, headers, body: JSON.stringify(body) };
  return (await fetch(`${origin}/api/v1/${route}`, request)).json();
}
