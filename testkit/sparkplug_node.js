// A Sparkplug B edge node. Each line of input is ["data", metrics] or ["death", []].
const { newClient } = require("sparkplug-client");

const setup = JSON.parse(process.argv[2]);
const client = newClient({
  serverUrl: `mqtt://127.0.0.1:${setup.port}`,
  groupId: "plant",
  edgeNode: "edge",
  clientId: "edge",
  username: "edge",
  password: "unused",
  version: "spBv1.0",
});

function publishBirths() {
  const rebirth = { name: "Node Control/Rebirth", type: "Boolean", value: false };
  client.publishNodeBirth({ timestamp: Date.now(), metrics: [rebirth] });
  client.publishDeviceBirth("reactor", { timestamp: Date.now(), metrics: setup.metrics });
}

client.on("birth", () => {
  publishBirths();
  setTimeout(() => console.log("ready"), 100);
});
client.on("ncmd", ({ metrics }) => {
  if (metrics.some(({ name, value }) => name === "Node Control/Rebirth" && value)) publishBirths();
});
require("node:readline")
  .createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [command, metrics] = JSON.parse(line);
    if (command === "data") client.publishDeviceData("reactor", { timestamp: Date.now(), metrics });
    else client.publishDeviceDeath("reactor", { timestamp: Date.now() });
  })
  .on("close", () => process.exit());
