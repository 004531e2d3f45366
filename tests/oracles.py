"""Random MDPs as plain arrays, and the definitions written out on them in float64, with nothing from qjax."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

import qjax


@dataclass
class MDP:
    P: np.ndarray  # [s, a, s']
    R: np.ndarray  # [s, a, s']
    ends: np.ndarray  # [s, a, s']
    allowed: np.ndarray
    behavior: np.ndarray
    phi: np.ndarray  # [s, a, d]
    kind: str

    @property
    def problem(self):
        flat = self.phi.reshape(self.allowed.size, -1)
        features = {"dense": self.phi, "sparse": sp.csr_array(flat), "tabular": None}[self.kind]
        return qjax.Problem.from_arrays(
            self.P,
            self.R,
            features,
            behavior=self.behavior,
            terminated=self.ends,
            allowed=self.allowed,
            action_axis=1,
        )

    def scale(self, gamma):
        return max(1, np.abs(self.R[(self.P > 0) & self.allowed[:, :, None]]).max()) / (1 - gamma)

    def values(self, q):
        return np.where(self.allowed, q, -np.inf).max(1)

    def backup(self, q, gamma):
        return np.sum(self.P * (self.R + gamma * ~self.ends * self.values(q)), 2)

    def norm(self, q):
        return np.abs(q[self.allowed]).max()

    def optimal(self, gamma):
        q = np.zeros(self.allowed.shape)
        for _ in range(int(40 / (1 - gamma))):
            q = self.backup(q, gamma)
        return q

    def chain(self):
        """The behaviour chain, which restarts uniformly."""
        joint = self.behavior[:, :, None] * self.P
        return (joint * ~self.ends).sum(1) + (joint * self.ends).sum((1, 2))[:, None] / len(joint)

    def weights(self):
        """The diagonal of D, as [s, a]."""
        eigenvalues, vectors = np.linalg.eig(self.chain().T)
        mu = vectors[:, np.argmax(eigenvalues.real)].real
        return (mu / mu.sum())[:, None] * self.behavior

    def gram(self):
        return np.einsum("sa,sai,saj->ij", self.weights(), self.phi, self.phi)

    def fit(self, q):
        """G⁺ΦᵀDq."""
        return np.linalg.pinv(self.gram(), 1e-12) @ np.einsum("sa,sai,sa->i", self.weights(), self.phi, q)


def random_mdp(seed, S=5, A=3, d=4, kind="dense", rough=True):
    """An irreducible MDP. A rough one has masks, episodes and a lopsided behaviour policy."""
    rng = np.random.default_rng(seed)
    P = rng.random((S, A, S)) * (rng.random((S, A, S)) < 0.6)
    P[np.arange(S), :, (np.arange(S) + 1) % S] += 0.3
    ends = rough & (rng.random(P.shape) < 0.1)
    ends[np.arange(S), :, (np.arange(S) + 1) % S] = False
    allowed = (rng.random((S, A)) > 0.25 * rough) | (np.arange(A) == rng.integers(A, size=(S, 1)))
    behavior = allowed * (1 + 2 * rough * rng.random((S, A)))
    phi = np.eye(S * A).reshape(S, A, -1) if kind == "tabular" else rng.normal(size=(S, A, d))
    if kind == "sparse":
        phi *= rng.random(phi.shape) < 0.4
        phi[:, :, 0] += ~phi.any(2)
    phi /= np.linalg.norm(phi, axis=2).max()
    R = rng.normal(0.7, 1.5, P.shape)
    return MDP(
        P / P.sum(2, keepdims=True), R, ends, allowed, behavior / behavior.sum(1, keepdims=True), phi, kind
    )


def transitions(path):
    return zip(*(np.asarray(column).tolist() for column in path), strict=True)


def frozen_target(mdp, path, gamma, stepsize, K, T, radius, theta0=None):
    """Algorithm 1: the weights θ̂ at each t."""
    history = [np.zeros(mdp.phi.shape[2]) if theta0 is None else np.asarray(theta0, float)]
    steps = transitions(path)
    for _ in range(T):
        target = mdp.values(np.clip(mdp.phi @ history[-1], -radius, radius))
        theta = np.zeros_like(history[0])
        for _, (s, a, reward, after, ended) in zip(range(K), steps, strict=False):
            phi = mdp.phi[s, a]
            theta += stepsize * phi * (reward + (0 if ended else gamma * target[after]) - phi @ theta)
        history.append(theta)
    return np.array(history)


def terms(mdp, history, gamma, stepsize, K, radius):
    """The error and E1–E4 at each t, from a run's weights."""
    best, G = mdp.optimal(gamma), mdp.gram()
    estimates = np.clip(np.einsum("sad,td->tsa", mdp.phi, history), -radius, radius)
    left = np.linalg.matrix_power(np.eye(len(G), dtype=np.longdouble) - np.longdouble(stepsize) * G, K)
    iterate, sums, rows = estimates[0], np.zeros(3), []
    for t, estimate in enumerate(estimates):
        rows.append([mdp.norm(estimate - best), mdp.norm(iterate - best), *sums])
        if t + 1 < len(history):
            backup = mdp.backup(estimate, gamma)
            solution = mdp.fit(backup)
            mean = solution - left @ solution
            gaps = mdp.phi @ (mean - solution), mdp.phi @ (history[t + 1] - mean)
            gaps += (np.clip(mdp.phi @ solution, -radius, radius) - backup,)
            sums = gamma * sums + [float(mdp.norm(gap)) for gap in gaps]
            iterate = mdp.backup(iterate, gamma)
    return dict(zip(["error", "E1", "E2", "E3", "E4"], np.array(rows).T, strict=True))


def assert_same_weights(actual, expected, tolerance=1e-4):
    """To within `tolerance` of the largest size that they reach."""
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
