import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import {
  PERSISTENT,
  card,
  choose,
  confirm,
  connect,
  dialog,
  expectFailedRequest,
  folder,
  page,
  pid,
  press,
  row,
  scenario,
  screenshot,
  see,
  signIn,
  tileReads,
} from "../harness.mjs";

await scenario(async () => {
  await signIn();
  await see("Healthy");
  await tileReads("Connections", "0");

  const away = await connect("away", PERSISTENT);
  await away.subscribeAsync("news", { qos: 1 });
  await away.endAsync();
  const [reader, writer] = [await connect("reader"), await connect("writer")];
  await reader.subscribeAsync("ticks");
  for (const qos of [0, 0, 0, 1]) await writer.publishAsync("news", "x", { qos });
  const ticks = setInterval(() => writer.publish("ticks", "x"), 20);

  await tileReads("Connections", "2");
  await tileReads("Queued", "1");
  await row("offline").getByText("3", { exact: true }).waitFor();
  await see("normal", card("Disconnects by reason"));
  await see(/^Connected2$/, card("Connections"));
  await see(/^Sent[1-9]/, card("Messages per second"));
  clearInterval(ticks);
  const curve = await card("Connections").locator(".curve").getAttribute("d");
  assert.match(curve, /^M[\d. ]+(L[\d. ]+)*$/);
  await card("Connections").getByRole("img").press("ArrowLeft");
  await see(/^\d\d:\d\d:\d\d$/, card("Connections").locator("header"));

  await choose("By shard");
  await see("Shard 1", card("Load"));
  assert.equal(await card("Messages per second").locator(".curve").count(), 4);
  await screenshot("overview-shards");
  const day = page.waitForResponse((response) => response.url().endsWith("series?span=24h"));
  await choose("24 h");
  assert.equal((await day).status(), 200);
  await page.reload();
  assert(await page.getByRole("radio", { name: "24 h" }).isChecked());

  const file = `${folder}/batonmq.toml`;
  const config = readFileSync(file, "utf8");
  writeFileSync(file, `misspelt = 1\n${config}`);
  expectFailedRequest(/status of 422.*reload/);
  await press("Reload settings");
  await press("Reload", dialog);
  await see("misspelt", dialog);
  await screenshot("reload-refused");
  writeFileSync(file, config.replace("threads = 2", "threads = 1"));
  await confirm("Reload");
  await see("These changes need a restart");
  await see("threads");

  // No healthy machine has a stuck shard, so this one answer is altered on its way.
  await page.route("**/api/v1/status", async (route) => {
    const status = await (await route.fetch()).json();
    await route.fulfill({ json: { ...status, problems: ["Shard 1 is stuck."] } });
  });
  await see("Shard 1 is stuck.");
  await see("Unhealthy");
  await page.unrouteAll({ behavior: "wait" });

  expectFailedRequest(/net::ERR_/);
  process.kill(Number(pid), "SIGKILL");
  await see("The broker does not answer.");
  await see("Health unknown");
  await screenshot("overview-outage");
});
