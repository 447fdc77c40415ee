import assert from "node:assert/strict";
import {
  PERSISTENT,
  card,
  choose,
  confirm,
  connect,
  dialog,
  fight,
  menu,
  page,
  press,
  scenario,
  screenshot,
  see,
  signIn,
  type,
} from "../harness.mjs";

const markup = (what) =>
  `"'><img src=x class=planted onerror="ran=1"><script class=planted>ran=1</script>&amp;%2F?${what}`;
const [ID, USER, TOPIC, PAYLOAD, REASON] = ["id#", "user", "topic", "payload", "reason"].map(
  markup,
);
const live = () => page.getByText("Live", { exact: true }).waitFor();

/** Each of `texts` shows letter for letter, none became an element, and the page is no wider for it. */
async function shows(within, ...texts) {
  for (const text of texts) await see(text, within);
  const found = await page.evaluate(() => ({
    planted: document.querySelectorAll(".planted").length,
    ran: "ran" in window,
    overflow: document.documentElement.scrollWidth - innerWidth,
  }));
  assert.deepEqual(found, { planted: 0, ran: false, overflow: 0 });
}

await scenario(async () => {
  await page.setViewportSize({ width: 390, height: 800 });
  await page.emulateMedia({ colorScheme: "dark" });
  const client = await fight(ID, { ...PERSISTENT, username: USER });
  await client.subscribeAsync(TOPIC);
  const publish = () => client.publishAsync(TOPIC, PAYLOAD, { qos: 1, retain: true });
  await publish();
  await connect("..");
  await connect("a\u202eb");
  await signIn();
  await shows(page, "Disconnects by reason");
  await screenshot("narrow-overview");

  await menu("Clients");
  await shows(page, ID, USER, "a\\u{202e}b");
  await screenshot("narrow-clients");
  await page.getByRole("link", { name: "..", exact: true }).click();
  await shows(card("Details"), "MQTT 5");

  await menu("Flapping");
  await shows(page, ID, USER);
  await page.getByRole("link", { name: ID }).click();
  await shows(page.getByRole("heading", { level: 1 }), ID);
  await shows(card("Details"), USER);
  await shows(card("Subscriptions"), TOPIC);
  await shows(card("Timeline"), "onerror");
  assert.equal(await page.title(), `${ID} · batonmq`);
  await page.getByLabel("Show payloads").check();
  await press("Start trace");
  await live();
  await publish();
  await shows(card("Live trace"), "?topic", "?payload");
  await screenshot("narrow-client");
  await press("Ban");
  await shows(dialog, ID);
  await type("Reason", REASON);
  await confirm("Ban");
  await shows(page, REASON);
  await menu("Bans");
  await shows(page, ID, REASON);

  await menu("Topics");
  for (const level of TOPIC.split("/")) await card("Retained topics").getByText(level).click();
  await shows(card("Retained message"), TOPIC, PAYLOAD);
  await screenshot("narrow-topics");
  await choose("Retained by filter");
  await shows(page.getByRole("table"), TOPIC, PAYLOAD);
  await choose("Live topics");
  await press("Watch");
  await live();
  await (await connect("other")).publishAsync(TOPIC, PAYLOAD);
  await shows(card("Live topics"), TOPIC, PAYLOAD);

  await menu("Test client");
  await press("Subscribe");
  await live();
  await type("Topic", `${TOPIC}2`);
  await type("Payload", `${PAYLOAD}2`);
  await press("Publish");
  await shows(card("Subscribe"), `${TOPIC}2`, `${PAYLOAD}2`);
  await screenshot("narrow-test-client");

  await menu("Credentials");
  await press("Add credential");
  await type("Name", REASON);
  await type("Client id", ID);
  await type("User name", USER);
  await page.getByLabel("Admit it without a password").check();
  await confirm("Add");
  await shows(page.getByRole("table"), REASON, ID, USER);
  await press("Edit");
  assert.equal(await dialog.getByLabel("Client id").inputValue(), ID);
  await screenshot("narrow-credential-form");
});
