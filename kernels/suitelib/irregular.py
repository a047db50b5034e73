"""Programs whose accesses and control flow follow a graph. An element is a vertex."""

from pathlib import Path
from typing import ClassVar

import numpy as np
from gpulib.cuda import Array, Kernels
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, dijkstra

from suitelib.graphs import GRAPHS
from suitelib.program import Program

launch = Kernels(Path(__file__).with_suffix(".cu")).launch

UNREACHED = 2**30
WARP_THREADS = 32


class GraphProgram(Program):
    kind = "irregular"
    inputs = tuple(GRAPHS)
    elements: ClassVar = {"numpy": 2**14, "cupy": 2**21}

    def load_graph(self, vertices: int, weight_type: type) -> csr_array:
        """The edges of vertex v are `first[v]:first[v + 1]`, in `target` and `weight`."""
        graph = GRAPHS[self.input_name](vertices, self.random)
        self.n = graph.shape[0]
        self.first = self.xp.asarray(graph.indptr.astype(np.int64))
        self.target = self.xp.asarray(graph.indices.astype(np.int32))
        self.weight = self.xp.asarray(graph.data.astype(weight_type))
        self.sample = np.arange(self.n)
        return graph


class Spmv(GraphProgram):
    """The graph's matrix times a vector, with a thread or a warp to a row."""

    gpu_repeats, tolerance = 200, 1e-12
    implementations = ("thread", "warp")

    def prepare(self, elements: int) -> None:
        graph = self.load_graph(elements, np.float64)
        vector = self.random.random(self.n)
        self.vector, self.expected = self.xp.asarray(vector), graph @ vector
        self.result = self.xp.full(self.n, np.nan)
        self.flops, self.bytes = 2 * graph.nnz, (4 + 8) * graph.nnz + 3 * vector.nbytes

    def run_numpy(self) -> None:
        row = np.repeat(np.arange(self.n), np.diff(self.first))
        self.result[:] = np.bincount(row, self.weight * self.vector[self.target], self.n)

    def run_cuda(self) -> None:
        threads = self.n * WARP_THREADS if self.implementation == "warp" else self.n
        arrays = self.first, self.target, self.weight, self.vector, self.result
        launch(self.xp, f"spmv_{self.implementation}", threads, self.n, *arrays)


class Sssp(GraphProgram):
    """Shortest paths from one vertex, by Bellman-Ford.

    Each round relaxes the edges of the vertices that came closer in the last. `topology` finds them
    by looking at every vertex, and `frontier` keeps them in a queue.
    """

    gpu_repeats, tolerance = 1, 0.0
    implementations = ("topology", "frontier")
    is_weighted = True

    def prepare(self, elements: int) -> None:
        graph = self.load_graph(elements, np.int32)
        component = connected_components(graph, directed=False)[1]
        self.source = int(np.argmax(component == np.bincount(component).argmax()))
        distance = dijkstra(graph, indices=self.source, unweighted=not self.is_weighted)
        self.expected = np.minimum(distance, UNREACHED)
        self.result = self.xp.empty(self.n, dtype=np.int32)

        # The work depends on the data, so a first run counts rounds, vertices and edges.
        self.is_counting, self.tally = True, self.xp.zeros(3, dtype=np.uint64)
        self.run()
        self.is_counting = False
        rounds, vertices, edges = self.tally.tolist()
        # A vertex: its distance and its range. An edge: its target, weight and the distance there.
        self.bytes = (4 + 8) * vertices + (8 + 4 * self.is_weighted) * edges + 2 * 4 * self.n
        self.bytes += 4 * (rounds * self.n if self.implementation == "topology" else 2 * vertices)
        self.flops = 0

    def reset(self) -> None:
        self.result.fill(UNREACHED)
        self.result[self.source] = 0

    def run_numpy(self) -> None:
        self.reset()
        distance, active = self.result, np.array([self.source])
        while active.size:
            degree = self.first[active + 1] - self.first[active]
            edge = np.repeat(self.first[active + 1] - degree.cumsum(), degree)
            edge += np.arange(edge.size)
            target, length = self.target[edge], self.weight[edge] if self.is_weighted else 1
            offer = np.repeat(distance[active], degree) + length
            if self.is_counting:
                self.tally += np.array([1, active.size, edge.size], dtype=np.uint64)
            active = np.unique(target[offer < distance[target]])
            np.minimum.at(distance, target, offer)

    def run_cuda(self) -> None:
        self.reset()
        xp, uses_queue = self.xp, self.implementation == "frontier"
        # A vertex's stamp is the round that it is due in, and a queue lists those that are due.
        due, due_next = (xp.zeros(self.n, dtype=np.int32) for _ in range(2))
        stamps: list[Array] = [xp.zeros(self.n, dtype=np.int32)] if uses_queue else []
        due[0 if uses_queue else self.source] = self.source if uses_queue else 1
        graph = self.first, self.target, int(self.is_weighted), self.weight, self.result
        counting = int(self.is_counting), self.tally
        count, round_number = 1, 1
        while count:
            threads, found = count if uses_queue else self.n, xp.zeros(1, dtype=np.int32)
            state = threads, round_number, due, due_next, found, *stamps
            launch(xp, f"relax_{self.implementation}", threads, *graph, *counting, *state)
            count, round_number, due, due_next = int(found[0]), round_number + 1, due_next, due


class Bfs(Sssp):
    """Breadth-first search: the same with edges of length 1."""

    is_weighted = False
