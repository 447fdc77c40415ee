import { connect, menu, row, scenario, screenshot, see, signIn, until } from "../harness.mjs";

const remotePid = Number(process.argv[2]);
const [SENT, QUEUED] = [2, 4];
const cell = async (column) => Number(await row("cloud").getByRole("cell").nth(column).innerText());

await scenario(async () => {
  await signIn();
  await menu("Bridges");
  await see("Connected", row("cloud"));
  const device = await connect("device");
  for (const text of ["a", "b", "c"]) await device.publishAsync("up/x", text, { qos: 1 });
  await until("three to be sent", async () => (await cell(SENT)) === 3);
  await until("an empty queue", async () => (await cell(QUEUED)) === 0);

  process.kill(remotePid, "SIGKILL");
  await see("Down", row("cloud"));
  for (const text of ["d", "e"]) await device.publishAsync("up/x", text, { qos: 1 });
  await until("both to wait", async () => (await cell(QUEUED)) === 2);
  await screenshot("bridges");
});
