import assert from "node:assert/strict";
import {
  api,
  confirm,
  connect,
  dialog,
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

const login = (password) => connect("pump-7", { username: "pumps", password });

await scenario(async () => {
  await signIn();
  await menu("Credentials");
  await see("There are no credentials");
  const anonymous = await connect("anonymous");

  await press("Add credential");
  await see("This is the first credential", dialog);
  await type("Name", "pump/7");
  await type("User name", "pumps");
  await type("Password", "first");
  await page.getByLabel("Restrict its topics").check();
  await type("Publish filters", "plant/#\n\nalarms/+\n");
  await type("Subscribe expressions", "commands/(");
  await dialog.getByText("Limits").click();
  await type("Messages per second", "100");
  await type("Bytes queued", "1MiB");
  expectFailedRequest(/status of 4(00|22).*credentials/);
  await press("Add", dialog);
  await see("commands/(", dialog.getByRole("alert"));
  await screenshot("credential-form");
  await type("Subscribe expressions", "commands/.*");
  await confirm("Add");
  await see("2 publish, 1 subscribe", row("pump/7"));
  await screenshot("credentials");
  await until("what the warning foretold", () => !anonymous.connected);

  const pump = await login("first");
  await pump.publishAsync("plant/a", "x", { qos: 1 });
  await assert.rejects(pump.publishAsync("office", "x", { qos: 1 }), /Not authorized/);

  // An edit keeps the password and the rules that it does not touch.
  const before = await api("credentials/pump%2F7");
  assert.equal(before.limits.queue_bytes, 1 << 20);
  await press("Edit");
  await dialog.getByLabel("Class").selectOption("Application");
  await type("Messages per second", "");
  await confirm("Save");
  const after = await api("credentials/pump%2F7");
  assert.deepEqual(after.rules, before.rules);
  assert.deepEqual(
    [after.class, after.limits.queue_bytes, after.limits.messages_per_second ?? null],
    ["application", 1 << 20, null],
  );
  await login("first");

  // A form that was open while someone else revoked a right does not give it back.
  await see("application", row("pump/7"));
  await press("Edit");
  const narrowed = { publish: [{ filter: "plant/#" }], subscribe: [] };
  await api("credentials/pump%2F7", "PATCH", { rules: narrowed });
  await type("Subscribe filters", "orders/#");
  expectFailedRequest(/status of 409.*credentials/);
  await press("Save", dialog);
  await see("has been changed", dialog.getByRole("alert"));
  assert.deepEqual((await api("credentials/pump%2F7")).rules, narrowed);
  await press("Cancel", dialog);

  await see("1 publish, 0 subscribe", row("pump/7"));
  await press("Edit");
  await type("Password", "second");
  await page.getByLabel("Restrict its topics").uncheck();
  await confirm("Save");
  await assert.rejects(login("first"));
  const freed = await login("second");
  await freed.publishAsync("office", "x", { qos: 1 });

  await type("Search credentials", "valve");
  await see("Nothing matches");
  await type("Search credentials", "pump");
  await press("Remove");
  await confirm("Remove");
  await see("Nothing matches");
  await until("the client to lose its access", () => !freed.connected);
  await assert.rejects(login("second"));
});
