"""Every sampled rule as a plain float64 loop, written from its recurrence. Each returns its last weights."""

import numpy as np
from oracles import transitions


def steps(mdp, path):
    """For each transition: φ, the reward, and a function from θ to the greedy next feature."""
    for s, a, reward, after, ended in transitions(path):
        rows = mdp.phi[after][mdp.allowed[after]] * (not ended)
        yield mdp.phi[s, a], reward, lambda theta, rows=rows: rows[np.argmax(rows @ theta)]


def semi_gradient(mdp, path, gamma, alpha, theta, K, eta=0, schedule=lambda n: 1):
    for n, (phi, reward, greedy) in enumerate(steps(mdp, path)):
        delta = reward + gamma * greedy(theta) @ theta - phi @ theta
        theta = theta + alpha * schedule(n) * (delta * phi - eta * theta)
    return theta


def frozen(mdp, path, gamma, alpha, theta, K, radius=np.inf, clip=np.inf, warm=False, schedule=lambda k: 1):
    for n, (s, a, reward, after, ended) in enumerate(transitions(path)):
        if n % K == 0:
            table = np.clip(mdp.phi @ theta, -radius, radius)  # Algorithm 3's literal form
            theta = theta if warm else 0 * theta
        delta = reward + (not ended) * gamma * table[after][mdp.allowed[after]].max() - mdp.phi[s, a] @ theta
        theta = theta + alpha * schedule(n % K) * np.clip(delta, -clip, clip) * mdp.phi[s, a]
    return theta


def fitted(mdp, path, gamma, alpha, theta, K, radius):
    for s, a, reward, after, ended in zip(*(np.reshape(column, (-1, K)) for column in path), strict=True):
        values = mdp.values(np.clip(mdp.phi @ theta, -radius, radius))
        theta = np.linalg.lstsq(mdp.phi[s, a], reward + gamma * ~ended * values[after])[0]
    return theta


def zhang(mdp, path, gamma, alpha, w, K, beta, eta, outer, inner):
    def ball(x, radius):
        return x * min(1, radius / np.linalg.norm(x))

    theta = w
    for phi, reward, greedy in steps(mdp, path):
        delta = reward + gamma * greedy(theta) @ theta - phi @ w
        w, theta = w + alpha * (delta * phi - eta * w), ball(theta + beta * (ball(w, inner) - theta), outer)
    return w


def coupled(mdp, path, gamma, alpha, v, K, beta):
    u = v
    for phi, reward, greedy in steps(mdp, path):
        u, v = u + alpha * (phi * (phi @ v) - u), v + beta * (reward + gamma * greedy(u) @ u - phi @ v) * phi
    return v


def greedy_gq(mdp, path, gamma, alpha, theta, K, beta):
    w = 0 * theta
    for phi, reward, greedy in steps(mdp, path):
        delta = reward + gamma * greedy(theta) @ theta - phi @ theta
        theta = theta + alpha * (delta * phi - gamma * (w @ phi) * greedy(theta))
        w = w + beta * (delta - w @ phi) * phi
    return theta


def double(mdp, path, gamma, alpha, theta, K):
    pair = np.array([theta, theta])
    for coin, (phi, reward, greedy) in zip(np.asarray(path.coins), steps(mdp, path), strict=True):
        own, other = pair if coin < 0.5 else pair[::-1]
        own += alpha * (reward + gamma * greedy(own) @ other - phi @ own) * phi
    return pair.mean(0)


def zap(mdp, path, gamma, alpha, theta, K, ridge):
    A = np.zeros((len(theta), len(theta)))
    for n, (phi, reward, greedy) in enumerate(steps(mdp, path), 1):
        A += n**-0.85 * (np.outer(phi, gamma * greedy(theta) - phi) - A)
        delta = reward + gamma * greedy(theta) @ theta - phi @ theta
        theta = theta - alpha * np.linalg.solve(A.T @ A + ridge * np.eye(len(A)), A.T @ phi) * delta / n
    return theta


def network_with_adam(mdp, path, gamma, alpha, theta, K, radius):
    """f = v·tanh(Wφ), with its gradient and Adam's recurrence written out."""
    W, v = theta
    flat = np.concatenate([W.ravel(), v])
    W, v, mean, square = flat[: W.size].reshape(W.shape), flat[W.size :], 0, 0
    for n, (s, a, reward, after, ended) in enumerate(transitions(path), 1):
        if (n - 1) % K == 0:
            values = mdp.values(np.clip(np.tanh(mdp.phi @ W.T) @ v, -radius, radius))
        hidden = np.tanh(W @ mdp.phi[s, a])
        delta = reward + (not ended) * gamma * values[after] - v @ hidden
        gradient = -delta * np.concatenate([np.outer(v * (1 - hidden**2), mdp.phi[s, a]).ravel(), hidden])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        flat -= alpha * mean / (1 - 0.9**n) / (np.sqrt(square / (1 - 0.999**n)) + 1e-8)
    return flat
