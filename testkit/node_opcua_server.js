// node-opcua's server. Each line of input is [name, value, good, source time in seconds or null].
// Options: `operationLimits`, `maxMonitoredItemsPerSubscription`, and `samplingIntervals`, the minimum
// in milliseconds by variable.
const { DataType, MessageSecurityMode, OPCUAServer, SecurityPolicy, StatusCodes } = require("node-opcua");

async function serve(setup) {
  const server = new OPCUAServer({
    port: setup.port,
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    maxConnectionsPerEndpoint: 1000,
    serverCapabilities: {
      maxSessions: 1000,
      maxSubscriptions: 1000,
      maxMonitoredItemsPerSubscription: setup.maxMonitoredItemsPerSubscription,
      operationLimits: setup.operationLimits ?? {},
    },
    allowAnonymous: !setup.secure,
    securityModes: [setup.secure ? MessageSecurityMode.SignAndEncrypt : MessageSecurityMode.None],
    securityPolicies: [setup.secure ? SecurityPolicy.Aes256_Sha256_RsaPss : SecurityPolicy.None],
    userManager: { isValidUser: (user, password) => user === setup.user && password === setup.password },
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const namespace = space.getOwnNamespace();
  const plant = namespace.addFolder(space.rootFolder.objects, { browseName: "Plant", nodeId: "s=Plant" });
  const nodes = {};
  for (const [name, value] of Object.entries(setup.values)) {
    const dataType = typeof value === "string" ? DataType.String : DataType.Double;
    const minimumSamplingInterval = setup.samplingIntervals?.[name] ?? 0;
    nodes[name] = namespace.addVariable({ componentOf: plant, browseName: name, nodeId: `s=${name}`, dataType, minimumSamplingInterval });
    nodes[name].setValueFromSource({ dataType, value });
  }
  await server.start();
  console.log("ready");
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const [name, value, good, seconds] = JSON.parse(line);
    const status = good ? StatusCodes.Good : StatusCodes.UncertainLastUsableValue;
    nodes[name].setValueFromSource({ dataType: DataType.Double, value }, status, new Date(seconds ? seconds * 1000 : Date.now()));
  }
  process.exit();
}

serve(JSON.parse(process.argv[2]));
