"""Memory of a page from a heap snapshot: JavaScript objects, and the browser's objects behind the DOM."""

import json

import numpy as np
from playwright.sync_api import Page
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

DATA = "data kB"
_TEXT_CACHE = "savedBBoxes"  # Plotly's sizes of texts, which it empties at 10,000 entries
_RECORDER = "blink::NetworkResourcesData"  # responses that Chromium keeps only while a debugger is attached
_COUNTS = """() => ({
    "performance entries": performance.getEntries().length,
    "trace points": [...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data)
                        .reduce((sum, trace) => sum + (trace.y?.length ?? 0), 0),
})"""


def measure_page_memory(page: Page) -> dict[str, int]:
    """Return the heap sizes and object counts of `page` after garbage collection. Detached DOM nodes count."""
    session, chunks = page.context.new_cdp_session(page), []
    session.on("HeapProfiler.addHeapSnapshotChunk", lambda event: chunks.append(event["chunk"]))
    session.send("HeapProfiler.takeHeapSnapshot")
    session.send("HeapProfiler.collectGarbage")
    counters = session.send("Memory.getDOMCounters")
    session.detach()
    counts = {"DOM nodes": counters["nodes"], "listeners": counters["jsEventListeners"]}
    return _compute_heap_kilobytes("".join(chunks)) | counts | page.evaluate(_COUNTS)


def _compute_heap_kilobytes(text: str) -> dict[str, int]:
    """Compiled code and the text cache are bounded, but would mask a leak for hours, so they are counted separately."""
    heap = json.loads(text)
    meta, names = heap["snapshot"]["meta"], np.array(heap["strings"], dtype=object)
    nodes, edges = (
        dict(
            zip(meta[f"{part}_fields"], np.reshape(heap[f"{part}s"], (-1, len(meta[f"{part}_fields"]))).T, strict=True)
        )
        for part in ("node", "edge")
    )
    count, edge_types = len(nodes["id"]), np.array(meta["edge_types"][0])[edges["type"]]
    sources, targets = np.repeat(np.arange(count), nodes["edge_count"]), edges["to_node"] // len(nodes)
    is_code = nodes["type"] == meta["node_types"][0].index("code")
    named = (edge_types == "property") & np.isin(edges["name_or_index"], np.flatnonzero(names == _TEXT_CACHE))
    to_cache = np.isin(targets, targets[named])

    def compute_reachable_kilobytes(edge_mask: np.ndarray) -> int:
        graph = csr_array((np.ones(edge_mask.sum()), (sources[edge_mask], targets[edge_mask])), shape=(count, count))
        return int(nodes["self_size"][breadth_first_order(graph, 0, return_predecessors=False)].sum()) // 1000

    strong = (edge_types != "weak") & (names[nodes["name"]] != _RECORDER)[targets]
    total, uncached, data = (
        compute_reachable_kilobytes(strong),
        compute_reachable_kilobytes(strong & ~to_cache),
        compute_reachable_kilobytes(strong & ~to_cache & ~is_code[targets]),
    )
    return {DATA: data, "code kB": uncached - data, "text cache kB": total - uncached}
