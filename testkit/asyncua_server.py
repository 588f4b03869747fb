"""asyncua's OPC UA server. Each line of input is [name, value, good, source time in seconds or null].

The option `machines` replaces `values`: it maps the name of each namespace and folder, in order, to its values.
"""

import asyncio
import json
import sys
from datetime import UTC, datetime

from asyncua import Server, ua
from asyncua.crypto.permission_rules import User, UserRole


class UserManager:
    def __init__(self, setup):
        self.credentials = setup["user"], setup["password"]

    def get_user(self, iserver, username=None, password=None, certificate=None):
        return User(role=UserRole.User) if (username, password) == self.credentials else None


async def run_server(setup):
    server = Server(user_manager=UserManager(setup) if setup["secure"] else None)
    await server.init()
    await server.set_application_uri("urn:test:server")
    server.set_endpoint(f"opc.tcp://127.0.0.1:{setup['port']}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    if setup["secure"]:
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
        await server.load_certificate("server.pem")
        await server.load_private_key("server.key", format="pem")
    nodes = {}
    for name, values in setup.get("machines", {"Plant": setup["values"]}).items():
        index = await server.register_namespace(f"urn:test:{name}") if "machines" in setup else 1
        parent = await server.nodes.objects.add_folder_with_id(ua.NodeId(name, index), ua.QualifiedName(name, index))
        for tag, value in values.items():
            node_id, browse_name = ua.NodeId(tag, index), ua.QualifiedName(tag, index)
            nodes[tag] = await parent.add_variable_with_id(node_id, browse_name, ua.Variant.from_python(value))
    async with server:
        print("ready", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            name, value, good, seconds = json.loads(line)
            status = ua.StatusCode(ua.StatusCodes.Good if good else ua.StatusCodes.UncertainLastUsableValue)
            timestamp = datetime.fromtimestamp(seconds, UTC) if seconds else datetime.now(UTC)
            await nodes[name].write_data_value(
                ua.DataValue(
                    ua.Variant.from_python(value if isinstance(value, str) else float(value)),
                    status,
                    SourceTimestamp=timestamp,
                )
            )


if __name__ == "__main__":
    asyncio.run(run_server(json.loads(sys.argv[1])))
