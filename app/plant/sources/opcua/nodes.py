"""An OPC UA server's address space: namespaces, operation limits, and finding the node of each tag."""

import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, Self, TypedDict
from urllib.parse import unquote

from plantmap.app.plant.sources.tag_mapping import match_names

MAX_VARIABLES = 100_000
_MAX_BATCH_SIZE = 200
_NODE_ID = re.compile(
    r"(?:ns=(?P<index>\d{1,5});|nsu=(?P<uri>[^;]+);)?(?P<identifier>i=\d{1,10}|s=.+|g=[0-9a-fA-F-]{36}|b=[\w+/=]+)"
)


class NodeBinding(TypedDict):
    """The node that a tag is read from. It is stored as JSON."""

    name: str  # The browse path or node id by which the node was found.
    node: str  # Its id with the namespace URI, because a namespace index may change at any restart.
    browse_name: str  # Detects a numeric id that has been given to another variable.


def is_node_id(name: str) -> bool:
    return bool(_NODE_ID.fullmatch(name))


class AddressSpace:
    def __init__(self, client: Any, namespaces: list[str], limits: Sequence[Any]) -> None:
        self.client, self._namespaces = client, namespaces
        # A limit that is absent or 0 means that there is none.
        self._read_size, self._browse_size, self.monitor_size = (
            min(limit, _MAX_BATCH_SIZE) if isinstance(limit, int) and limit > 0 else _MAX_BATCH_SIZE for limit in limits
        )

    @classmethod
    async def read(cls, client: Any) -> Self:
        """Read the namespaces and operation limits of `client`'s server."""
        from asyncua import ua

        limits = []
        for name in ("MaxNodesPerRead", "MaxNodesPerBrowse", "MaxMonitoredItemsPerCall"):
            node_id = getattr(ua.NodeIds, f"Server_ServerCapabilities_OperationLimits_{name}")
            limits += await client.read_values([client.get_node(node_id)])
        return cls(client, await client.get_namespace_array(), limits)

    def parse_node_id(self, text: str) -> Any:
        """Return the NodeId for `text`, or None if it is malformed or the server lacks its namespace."""
        from asyncua import ua

        if not (match := _NODE_ID.fullmatch(text)):
            return None
        try:
            index = self._namespaces.index(unquote(match["uri"])) if match["uri"] else int(match["index"] or 0)
            node_id = ua.NodeId.from_string(f"ns={index};{match['identifier']}")
        except ValueError, ua.UaError:
            return None
        return node_id if index < len(self._namespaces) else None

    def format_node_id(self, node_id: Any) -> str:
        uri = self._namespaces[node_id.NamespaceIndex].replace("%", "%25").replace(";", "%3B")
        return f"nsu={uri};{re.sub(r'^ns=\d+;', '', node_id.to_string())}"

    async def read_attribute(self, node_ids: Sequence[Any], attribute: str) -> list[Any]:
        """Return the DataValue of `attribute` for each of `node_ids`."""
        from asyncua import ua

        values = []
        for batch in batched(node_ids, self._read_size, strict=False):
            values += await self.client.uaclient.read_attributes(list(batch), getattr(ua.AttributeIds, attribute))
        return values

    async def bind_known_nodes(
        self, tags: Sequence[str], chosen: Mapping[str, str], saved: Mapping[str, NodeBinding]
    ) -> dict[str, NodeBinding]:
        """Bind those of `tags` that need no browse: their `saved` node is unchanged, or a node id is `chosen`."""
        names = {tag: saved[tag]["node"] if tag in saved else chosen.get(tag, "") for tag in tags}
        found = await self._bind_nodes({tag: (name, self.parse_node_id(name)) for tag, name in names.items()})
        return {
            tag: saved.get(tag, binding)
            for tag, binding in found.items()
            if binding["browse_name"] == saved.get(tag, binding)["browse_name"]
        }

    async def bind_paths(
        self,
        tags: Sequence[str],
        variables: Mapping[str, Any],
        chosen: Mapping[str, str],
        saved: Mapping[str, NodeBinding],
    ) -> dict[str, NodeBinding]:
        """Bind `tags` to browsed `variables`. A tag with a `saved` binding keeps its path and its namespace."""
        paths = match_names(tags, variables, {**chosen, **{tag: saved[tag]["name"] for tag in saved}}, loosely=True)
        found = await self._bind_nodes({tag: (path, variables.get(path)) for tag, path in paths.items()})
        return {
            tag: binding
            for tag, binding in found.items()
            if binding["node"].partition(";")[0] == saved.get(tag, binding)["node"].partition(";")[0]
        }

    async def browse_variables(self) -> dict[str, Any]:
        """Return the NodeId of each variable, by its path of browse names from the Objects folder."""
        from asyncua import ua

        node_ids: dict[str, list[Any]] = defaultdict(list)
        queue = deque([("", ua.NodeIds.ObjectsFolder)])
        visited = {ua.NodeIds.Server, ua.NodeIds.ObjectsFolder}
        while queue and len(node_ids) < MAX_VARIABLES and len(visited) < 3 * MAX_VARIABLES:
            parents = [queue.popleft() for _ in range(min(self._browse_size, len(queue)))]
            children = await self._browse_children([node_id for _, node_id in parents])
            for (parent_path, _), references in zip(parents, children, strict=True):
                for reference in references:
                    node_id = ua.NodeId(reference.NodeId.Identifier, reference.NodeId.NamespaceIndex)
                    if node_id in visited or reference.ReferenceTypeId == ua.NodeIds.HasProperty:
                        continue
                    visited.add(node_id)
                    path = parent_path + (reference.BrowseName.Name or "")
                    queue.append((f"{path}/", node_id))
                    if reference.NodeClass == ua.NodeClass.Variable:
                        node_ids[path].append(node_id)
        # Variables that share a path are qualified, so that the browse order cannot decide between them.
        return {
            path if len(group) == 1 else f"[{self.format_node_id(node_id)}]/{path}": node_id
            for path, group in node_ids.items()
            for node_id in group
        }

    async def _bind_nodes(self, candidates: Mapping[str, tuple[str, Any]]) -> dict[str, NodeBinding]:
        """Bind each tag whose candidate, a name and a NodeId or None, exists on the server."""
        candidates = {tag: candidate for tag, candidate in candidates.items() if candidate[1] is not None}
        results = await self.read_attribute([node_id for _, node_id in candidates.values()], "BrowseName")
        return {
            tag: NodeBinding(name=name, node=self.format_node_id(node_id), browse_name=result.Value.Value.Name or "")
            for (tag, (name, node_id)), result in zip(candidates.items(), results, strict=True)
            if result.Value is not None and result.Value.Value is not None
        }

    async def _browse_children(self, node_ids: list[Any]) -> list[list[Any]]:
        from asyncua import ua

        node_classes = ua.NodeClass.Object | ua.NodeClass.Variable
        forward, hierarchical = ua.BrowseDirection.Forward, ua.NodeIds.HierarchicalReferences
        descriptions = [
            ua.BrowseDescription(node_id, forward, hierarchical, True, node_classes, ua.BrowseResultMask.All)
            for node_id in node_ids
        ]
        results = await self.client.uaclient.browse(ua.BrowseParameters(NodesToBrowse=descriptions))
        children = []
        for node_id, result in zip(node_ids, results, strict=True):
            references = list(result.References or ())
            if len(node_ids) > 1 and result.StatusCode.value == ua.StatusCodes.BadNoContinuationPoints:
                references = (await self._browse_children([node_id]))[0]
            while result.ContinuationPoint:
                parameters = ua.BrowseNextParameters(
                    ReleaseContinuationPoints=False, ContinuationPoints=[result.ContinuationPoint]
                )
                result = (await self.client.uaclient.browse_next(parameters))[0]
                references += result.References or ()
            children.append(references)
        return children
