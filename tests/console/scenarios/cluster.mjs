import assert from "node:assert/strict";
import {
  PERSISTENT,
  card,
  choose,
  confirm,
  connect,
  menu,
  page,
  press,
  row,
  scenario,
  screenshot,
  see,
  signIn,
  tileReads,
  until,
} from "../harness.mjs";

const [westPort, westPid] = process.argv.slice(2);
const node = (name) =>
  card("Nodes")
    .locator("tbody tr")
    .filter({ has: page.locator("td:first-child", { hasText: name }) });

await scenario(async () => {
  await connect("near");
  await connect("pump", PERSISTENT);
  const pump = await connect("pump", { ...PERSISTENT, to: westPort });
  await connect("valve", { ...PERSISTENT, to: westPort });
  await signIn();
  await see("Serving", node("east"));
  await see("Serving", node("west"));
  await see("cannot tell whether the NATS servers sync");
  await tileReads("Connections", "3");
  await screenshot("cluster");

  await menu("Clients");
  await see("east", row("near"));
  await see("west", row("pump"));
  await screenshot("cluster-clients");
  await row("pump").getByRole("link").click();
  await see("west", card("Details"));
  await see("takenover", card("Timeline"));
  const nodes = await card("Timeline").locator("li .name").allInnerTexts();
  assert.deepEqual(nodes, ["west", "east", "east"]);
  await screenshot("cluster-client");
  await press("Kick");
  await confirm("Kick");
  await until("the kick to reach the other node", () => !pump.connected);

  process.kill(Number(westPid), "SIGKILL");
  await menu("Overview");
  await see("failed over to", node("west"));
  await tileReads("Connections", "1");
  await screenshot("cluster-down");
  await menu("Clients");
  await choose("Away");
  await see("west", row("valve"));
});
