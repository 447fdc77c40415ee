import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import {
  api,
  card,
  choose,
  confirm,
  connect,
  expectFailedRequest,
  menu,
  page,
  press,
  row,
  scenario,
  screenshot,
  see,
  signIn,
  type,
  until,
} from "../harness.mjs";

const BINARY = Buffer.from([0xff, 0x00, 0xfe]);
const live = () => page.getByText("Live", { exact: true }).waitFor();

await scenario(async () => {
  const device = await connect("device");
  const retain = (topic, payload) => device.publishAsync(topic, payload, { qos: 1, retain: true });
  await Promise.all([
    // "plant-2" sorts between "plant" and its children.
    retain("plant", "running"),
    retain("plant-2", "idle"),
    retain("plant/pump-7/state", '{"bar": 4.2}'),
    retain("plant/pump-7/firmware", BINARY),
    retain("/rooted", "under an empty level"),
    ...Array.from({ length: 210 }, (_, index) => retain(`many/${1000 + index}`, "x")),
  ]);

  await signIn();
  await menu("Topics");
  const [tree, viewer] = [card("Retained topics"), card("Retained message")];
  await see("plant-2", tree);
  assert.deepEqual((await tree.locator(".level").allInnerTexts()).sort(), [
    "(empty level)",
    "many",
    "plant",
    "plant-2",
  ]);
  await press("(empty level)", tree);
  await tree.getByText("rooted").click();
  await see("under an empty level", viewer);
  await tree.getByText("plant", { exact: true }).click();
  await see("running", viewer);
  await press("Topics under plant/", tree);
  await press("pump-7", tree);
  await tree.getByText("firmware").click();
  await see("ff 00 fe", viewer);
  const [saved] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  assert.deepEqual(readFileSync(await saved.path()), BINARY);

  await tree.getByText("state").click();
  await see('{"bar": 4.2}', viewer);
  await screenshot("topics");
  await press("Delete", viewer);
  await confirm("Delete");
  await see("firmware", tree);
  assert.equal(await tree.getByText("state").count(), 0);
  assert.equal((await api("retained/message?topic=plant/pump-7/state")).error.code, "not_found");
  await press("many", tree);
  await press("Show more", tree);
  await see("1209", tree);

  await choose("Retained by filter");
  await type("Topic filter", "plant/#");
  await press("List");
  await press("plant/pump-7/firmware");
  await see("ff 00 fe", viewer);
  await screenshot("topics-filter");

  await choose("Live topics");
  await press("Watch");
  await live();
  for (const text of ["one", "two", "three"]) await retain("live/a", text);
  await row("three").getByText("3", { exact: true }).waitFor();
  await see(/^1 topic$/);
  await screenshot("topics-live");

  await menu("Test client");
  expectFailedRequest(/status of 4(00|22).*(subscribe|publish)/);
  await type("Topic filter", "a/#/b");
  await press("Subscribe");
  await see("wildcard", card("Subscribe").getByRole("alert"));
  await type("Topic filter", "chat/#");
  await press("Subscribe");
  await live();
  await type("Topic", "chat/#");
  await press("Publish");
  await see("wildcard", card("Publish").getByRole("alert"));

  await device.subscribeAsync("chat/out", { qos: 2 });
  await type("Topic", "chat/out");
  await type("Payload", BINARY.toString("base64"));
  await page.getByLabel("Encoding").selectOption("Base64");
  await page.getByLabel("QoS").selectOption("2");
  await press("Publish");
  await until("the message", () => device.inbox.length > 0);
  assert.deepEqual(device.inbox, [{ topic: "chat/out", payload: BINARY, qos: 2 }]);
  device.publish("chat/in", "grüße\nin two lines");
  await see("grüße in two lines", card("Subscribe"));
  await screenshot("test-client");

  for (let index = 1; index <= 300; index++) device.publish("chat/in", `burst ${index}`);
  await see("burst 300", card("Subscribe"));
  assert.equal(await card("Subscribe").getByRole("listitem").count(), 200);

  // Leaving the page ends its subscription, and only the device's is left.
  await menu("Bans");
  await until("the stream to end", async () => (await api("status")).subscriptions === 1);
});
