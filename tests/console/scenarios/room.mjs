import { connect, row, scenario, screenshot, see, signIn } from "../harness.mjs";

await scenario(async () => {
  await signIn();
  const sleeper = await connect("sleeper", { clean: false, protocolVersion: 4 });
  await sleeper.subscribeAsync("orders", { qos: 1 });
  await sleeper.endAsync();

  const shop = await connect("shop");
  const order = () => shop.publishAsync("orders", "one", { qos: 1 });
  for (let sent = 0; sent < 4; sent++) await order();
  await see("Large", row("sleeper"));
  for (let sent = 0; sent < 4; sent++) await order();
  await see("Full", row("sleeper"));
  await screenshot("room");
});
