import assert from "node:assert/strict";
import {
  PERSISTENT,
  api,
  card,
  choose,
  confirm,
  connect,
  dialog,
  expectFailedRequest,
  fight,
  menu,
  page,
  press,
  row,
  scenario,
  screenshot,
  see,
  signIn,
  tileReads,
  type,
  until,
} from "../harness.mjs";

const ids = () => page.locator("tbody tr a").allInnerTexts();
const search = (text) => type("Search by id, user or address", text);

await scenario(async () => {
  const names = Array.from({ length: 60 }, (_, index) => `sensor-${index}`);
  const [sensor] = await Promise.all(names.map((name) => connect(name)));
  await signIn();
  await menu("Clients");
  await see("1–50");
  await screenshot("clients");
  const first = await ids();
  await press("Next");
  await see("51–60");
  assert.deepEqual([...first, ...(await ids())].sort(), names.sort());

  const will = { topic: "status", payload: "gone", qos: 1 };
  const pump = await connect("pump-7", {
    ...PERSISTENT,
    username: "plant",
    password: "hunter2",
    will,
  });
  await pump.subscribeAsync("commands/#", { qos: 1 });
  await sensor.subscribeAsync("status");
  await search("plant");
  await until("one match", async () => (await ids()).join() === "pump-7");
  await page.getByRole("link", { name: "pump-7" }).press("Enter");
  await see("commands/#", card("Subscriptions"));
  await see("MQTT 5", card("Details"));

  await page.getByLabel("Show payloads").check();
  await press("Start trace");
  await card("Live trace").getByText("Live", { exact: true }).waitFor();
  await pump.publishAsync("readings", "42 bar", { qos: 1 });
  await see("42 bar", card("Live trace"));
  await see("PUBACK", card("Live trace"));

  // A refresh keeps the focus, and Enter in a fresh dialog cancels.
  await page.getByRole("button", { name: "Kick" }).focus();
  await pump.subscribeAsync("more");
  await tileReads("Subscriptions", "2");
  await page.keyboard.press("Enter");
  await see("Kick this client?");
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.equal((await api("clients/pump-7")).connected, true);

  await press("Kick");
  await confirm("Kick");
  await until("the will", () => sensor.inbox.length === 1);
  await see("kicked", card("Timeline"));
  await sensor.publishAsync("commands/stop", "now", { qos: 1 });
  await tileReads("Queued", "1");
  await screenshot("client");
  await press("Stop");

  await page.goBack();
  await see("Nothing matches");
  await search("");
  await choose("With a queue");
  await row("Away").getByRole("link", { name: "pump-7" }).click();
  await press("Ban");
  await type("Reason", "floods");
  await confirm("Ban");
  await see("Banned until");
  await assert.rejects(connect("pump-7"));
  await see("Refused", card("Timeline"));
  await press("Delete session");
  await confirm("Delete session");
  await see("Session ended", card("Timeline"));
  await screenshot("client-gone");

  await menu("Bans");
  await press("Add ban");
  await dialog.getByLabel("Kind").selectOption("Address");
  await type("Value", "nowhere");
  expectFailedRequest(/status of 4(00|22).*bans/);
  await press("Ban", dialog);
  await see("nowhere", dialog.getByRole("alert"));
  await screenshot("ban-refused");
  await type("Value", "127.0.9.0/24");
  await confirm("Ban");
  await row("127.0.9.0/24").waitFor();
  await screenshot("bans");
  await press("Add ban");
  await type("Value", "pump-7");
  await dialog.getByLabel("Length").selectOption("10 minutes");
  await confirm("Ban");
  await see("Already banned for longer");
  await assert.rejects(connect("stranger", { from: "127.0.9.1" }));
  await press("Lift", row("floods"));
  await confirm("Lift ban");

  await fight("pump-7");
  await menu("Flapping");
  for (const text of ["Duplicate id", "127.0.0.2", "127.0.0.3"]) await see(text, row("pump-7"));
  await screenshot("flapping");
  await page.getByRole("link", { name: "pump-7" }).click();
  await see("Flapping: duplicate id");
  await press("Forget");
  await confirm("Forget");
  await menu("Flapping");
  await see("No client is flapping");

  expectFailedRequest(/status of 404.*id=nobody/);
  await menu("Clients");
  await search("nobody");
  await page.getByRole("link", { name: "Look up the history" }).click();
  await see("Nothing is known of this client id");
});
