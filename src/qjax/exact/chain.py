"""The Markov chain of the behaviour policy: its structure, its long-run law and its mixing time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from qjax.exact import linear

MAX_MIXING_STATES = 2048
_MAX_GTH_STATES = 1024
_MAX_DOUBLINGS = 44  # beyond 2⁴⁴ steps, rounding decides the answer


class Chain:
    """A chain that `moves` between states and, with probability `ends`, restarts from `initial`.

    A restart passes through one extra node, the last, which keeps the matrix sparse. Watching the
    chain only on the real states gives the restarted chain.
    """

    def __init__(self, moves: sp.csr_array, ends: np.ndarray, initial: np.ndarray) -> None:
        self.n = len(initial)
        blocks = [moves, ends[:, None]], [initial[None], (1, 1)]  # SciPy is quickest if all are compressed
        self.graph = sp.block_array([list(map(sp.csr_array, row)) for row in blocks], format="csr")
        self.graph.eliminate_zeros()
        self._mixing_times: dict[float, float] = {}
        self._distances: list[float] = []
        self._latest = np.empty(0)  # the deviation that the last of those is of

    @cached_property
    def closed_classes(self) -> list[np.ndarray]:
        count, label = csgraph.connected_components(self.graph, connection="strong")
        source, target = (label[nodes] for nodes in self.graph.nonzero())
        members = np.split(np.argsort(label, kind="stable"), np.bincount(label).cumsum()[:-1])
        return [members[c] for c in np.setdiff1d(np.arange(count), source[source != target])]

    @property
    def irreducible(self) -> bool:
        return bool(np.sum(self.closed_classes[0] < self.n) == self.n)

    @cached_property
    def period(self) -> int:
        """The least common multiple of the closed classes' periods."""
        # A restart is one step in two halves, so count half-steps.
        source, target = self.graph.nonzero()
        length = np.where((source == self.n) | (target == self.n), 1, 2)
        roots = [nodes[0] for nodes in self.closed_classes]
        lengths = sp.csr_array((length, (source, target)), shape=self.graph.shape)
        depth, _, root = csgraph.dijkstra(lengths, indices=roots, min_only=True, return_predecessors=True)
        inside = np.isfinite(depth[source])
        source, target = source[inside], target[inside]
        periods = np.zeros(self.n + 1, int)
        np.gcd.at(periods, root[source], (depth[source] + length[inside] - depth[target]).astype(int))
        return int(np.lcm.reduce(periods[roots] // 2))

    @cached_property
    def law(self) -> np.ndarray:
        """The long-run share of time in each state, from the initial law."""
        law = np.zeros(self.n + 1)
        for nodes, share in zip(self.closed_classes, self._absorption(), strict=True):
            weights = _stationary(self.graph[nodes][:, nodes]) if len(nodes) > 1 else np.ones(1)
            law[nodes] = share * weights / weights[nodes < self.n].sum()
        return law[:-1] / law[:-1].sum()

    def _absorption(self) -> list[float]:
        """The probability of ending in each closed class."""
        if len(self.closed_classes) == 1:
            return [1.0]
        transient = np.setdiff1d(np.arange(self.n + 1), np.concatenate(self.closed_classes))
        visits = linear.solve(_laplacian(self.graph)[transient][:, transient].T, 1.0 * (transient == self.n))
        arrivals = np.maximum(visits, 0) @ self.graph[transient]
        return [arrivals[nodes].sum() for nodes in self.closed_classes]

    def mixing_time(self, delta: float) -> float:
        """The least k at which every start is within `delta` of `law` in total variation, or inf."""
        if delta not in self._mixing_times:
            self._mixing_times[delta] = self._search(delta)
        return self._mixing_times[delta]

    def _search(self, delta: float) -> float:
        if 1 - self.law.min() <= delta:
            return 0
        if delta < 0.5 and (len(self.closed_classes) > 1 or self.period > 1):
            return np.inf
        for k, distance in enumerate(self._first_distances(), 1):
            if distance <= delta:
                return k
        j = 0
        while _distance(self._deviation(j)) > delta:
            j += 1
            if j > _MAX_DOUBLINGS:
                return np.inf
        if j == 0:
            return 1
        # Bisect for the last k that is still too far.
        k, deviation = 2 ** (j - 1), self._deviation(j - 1)
        for i in reversed(range(j - 1)):
            further = deviation @ self._deviation(i)
            if _distance(further) > delta:
                k, deviation = k + 2**i, further
        return k + 1

    def _first_distances(self) -> Iterator[float]:
        """After 1, 2, ... steps, for as long as a sparse product a step is cheaper than dense squares."""
        for k in range(min(16, self.n**2 // self._step.nnz) if self.n >= 128 else 0):
            if k == len(self._distances):
                self._latest = self._step @ self._latest if k else self._deviation(0)
                self._distances.append(_distance(self._latest))
            if self._distances[k] < 1e-9:  # P does not damp the rounding that the deviation has gathered
                return
            yield self._distances[k]

    def _deviation(self, j: int) -> np.ndarray:
        """P^(2^j) − 1μ. Squaring the difference, not P, keeps tiny distances accurate."""
        while len(self._squares) <= j:
            self._squares.append(self._squares[-1] @ self._squares[-1])
        return self._squares[j]

    @cached_property
    def _squares(self) -> list[np.ndarray]:
        return [self._step.toarray() - self.law]

    @cached_property
    def _step(self) -> sp.csr_array:
        """P, restarts included."""
        if self.n > MAX_MIXING_STATES:
            raise linear.TooCostly(
                f"the mixing time needs dense powers of P, and {self.n:,} states is over "
                f"the limit of {MAX_MIXING_STATES:,}"
            )
        return self.graph[:-1, :-1] + self.graph[:-1, -1:] @ self.graph[-1:, :-1]


def _distance(deviation: np.ndarray) -> float:
    return np.abs(deviation).sum(1).max() / 2


def _laplacian(P: sp.csr_array) -> sp.csr_array:
    """I − P, its diagonal summed from the other entries so that a rare exit is not lost to rounding."""
    exits = P - sp.diags_array(P.diagonal())
    return sp.csr_array(sp.diags_array(exits.sum(1)) - exits)


def _by_iteration(P: sp.csr_array) -> np.ndarray | None:
    """The stationary law, if the chain forgets its start quickly. No step subtracts, so no digit is lost.

    A chain that is nearly two would seem to settle too, but not at one law from both of these starts.
    """
    laws, onward = np.zeros((P.shape[0], 2)), P.T.tocsr()
    laws[:, 0], laws[0, 1] = 1 / len(laws), 1
    for _ in range(16):
        for _ in range(8):
            before, laws = laws, onward @ laws
        if all((abs(laws - other) <= 1e-14 * other).all() for other in (laws[:, ::-1], before)):
            return laws[:, 0]
    return None


def _stationary(P: sp.csr_array) -> np.ndarray:
    """The stationary law of an irreducible chain, up to scale."""
    n = P.shape[0]
    if n > 128 and (settled := _by_iteration(P)) is not None:
        return settled
    if n > _MAX_GTH_STATES:
        # Pin the weight of a state that the chain visits often, and solve for the others.
        guess = np.ones(n)
        for _ in range(50):
            guess += guess @ P
        pinned = guess.argmax()
        others = np.arange(n) != pinned
        weights = linear.solve(_laplacian(P)[others][:, others].T, P[[pinned]].toarray()[0, others])
        return np.insert(np.maximum(weights, 0), pinned, 1)

    # Grassmann-Taksar-Heyman elimination. It never subtracts, so the smallest weights keep their digits.
    M = P.toarray()
    leaving = np.ones(n)
    for k in range(n - 1):
        M[k, k + 1 :] += M[k, :k] @ M[:k, k + 1 :]
        M[k + 1 :, k] += M[k + 1 :, :k] @ M[:k, k]
        leaving[k] = M[k, k + 1 :].sum()
        M[k, k + 1 :] /= leaving[k]
    weights = np.ones(n)
    for k in reversed(range(n - 1)):
        weights[k] = weights[k + 1 :] @ M[k + 1 :, k] / leaving[k]
        weights[k:] /= max(weights[k], 1)  # a strong drift would otherwise overflow
    return weights
