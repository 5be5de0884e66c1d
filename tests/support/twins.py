"""The baselines as plain loops, written from their equations. Nothing here is from the product.

Each takes a `Crowd`, and returns the truths by task and the sweeps that it made.
"""

import math
from collections import defaultdict
from statistics import fmean, median, pstdev

from scipy.stats import chi2


class Crowd:
    """Task j has the pairs (i, x), worker i the pairs (j, x), and candidate (j, x) its workers."""

    def __init__(self, claims):
        self.tasks, self.workers, self.backers = (defaultdict(list) for _ in range(3))
        for j, i, x in zip(claims.task, claims.worker, claims.value, strict=True):
            self.tasks[j].append((i, x))
            self.workers[i].append((j, x))
            self.backers[j, x].append(i)
        self.values = {j: [x for _, x in pairs] for j, pairs in self.tasks.items()}
        self.median = {j: median(xs) for j, xs in self.values.items()}
        self.sd = {j: pstdev(xs) for j, xs in self.values.items()}
        self.v = fmean((x - self.median[j]) ** 2 for j, xs in self.values.items() for x in xs)

    def winners(self, score):
        top = {j: max(score[j, x] for x in xs) for j, xs in self.values.items()}
        return {
            j: min(x for x in xs if math.isclose(score[j, x], top[j], rel_tol=1e-12))
            for j, xs in self.values.items()
        }

    def weighted(self, w):
        return {
            j: sum(w[i] * x for i, x in pairs) / sum(w[i] for i, _ in pairs)
            for j, pairs in self.tasks.items()
        }

    def still(self, old, new):
        return all(abs(new[j] - old[j]) <= 1e-6 * math.sqrt(self.v) for j in new)


def over_largest(numbers):
    largest = max(numbers.values())
    return {key: number / largest for key, number in numbers.items()}


def softmax(scores):
    odds = [math.exp(score - max(scores)) for score in scores]
    return [one / sum(odds) for one in odds]


def mv(crowd):
    return crowd.winners({c: len(who) for c, who in crowd.backers.items()}), 0


def avglog(crowd):
    b = dict.fromkeys(crowd.backers, 0.5)
    for _ in range(20):
        t = {i: math.log(len(cs)) * fmean(b[c] for c in cs) for i, cs in crowd.workers.items()}
        t = over_largest(t)
        b = over_largest({c: sum(t[i] for i in who) for c, who in crowd.backers.items()})
    return crowd.winners(b), 20


def invest(crowd):
    n = {i: len(cs) for i, cs in crowd.workers.items()}
    t = dict.fromkeys(n, 1)
    b = {(j, x): len(who) / len(crowd.tasks[j]) for (j, x), who in crowd.backers.items()}
    for _ in range(20):
        pot = {c: sum(t[i] / n[i] for i in who) for c, who in crowd.backers.items()}
        t = {i: t[i] / n[i] * sum(b[c] / pot[c] for c in cs) for i, cs in crowd.workers.items()}
        b = {c: sum(t[i] / n[i] for i in who) ** 1.2 for c, who in crowd.backers.items()}
        t, b = over_largest(t), over_largest(b)
    return crowd.winners(b), 20


def truthfinder(crowd, reach=20):
    t, sweeps, cosine = dict.fromkeys(crowd.workers, 0.8), 0, 0
    while 1 - cosine >= 1e-4 and sweeps < 100:
        s = {c: sum(-math.log(1 - t[i]) for i in who) for c, who in crowd.backers.items()}
        star = {
            (j, x): sum(s[j, y] * math.exp(-abs(x - y) / reach) for y in set(crowd.values[j]))
            for j, x in s
        }
        p = {c: 1 / (1 + math.exp(-0.3 * star[c])) for c in star}
        new = {i: min(fmean(p[c] for c in cs), 1 - 1e-10) for i, cs in crowd.workers.items()}
        lengths = math.hypot(*t.values()) * math.hypot(*new.values())
        t, sweeps, cosine = new, sweeps + 1, sum(t[i] * new[i] for i in t) / lengths
    return crowd.winners(star), sweeps


def lca(crowd):
    h, sweeps, change = dict.fromkeys(crowd.workers, 0.8), 0, 1
    while change >= 1e-6 and sweeps < 100:
        q = {}
        for j, xs in crowd.values.items():
            cs = [(j, x) for x in set(xs)]
            if len(cs) == 1:
                q[cs[0]] = 1
                continue
            odds = {i: h[i] / (1 - h[i]) * (len(cs) - 1) for i, _ in crowd.tasks[j]}
            scores = [sum(math.log(odds[i]) for i in crowd.backers[c]) for c in cs]
            q.update(zip(cs, softmax(scores), strict=True))
        new = {i: fmean(q[c] for c in cs) for i, cs in crowd.workers.items()}
        new = {i: min(max(new[i], 1e-6), 1 - 1e-6) for i in new}
        h, sweeps, change = new, sweeps + 1, max(abs(new[i] - h[i]) for i in h)
    return crowd.winners(q), sweeps


def gtm(crowd):
    s, y = {}, {}
    for j, kept in crowd.tasks.items():
        while True:
            s[j] = pstdev(x for _, x in kept)
            near = [(i, x) for i, x in kept if abs(x - crowd.median[j]) <= 3 * s[j]]
            if len(near) in (0, len(kept)):
                break
            kept = near
        y[j] = [(i, (x - crowd.median[j]) / s[j]) for i, x in kept if s[j]]
    u, z, sweeps, done = dict.fromkeys(y, 0), crowd.median, 0, False
    while not done and sweeps < 100:
        errors = defaultdict(list)
        for j, pairs in y.items():
            for i, value in pairs:
                errors[i].append((value - u[j]) ** 2)
        v = {i: (20 + sum(squares)) / (22 + len(squares)) for i, squares in errors.items()}
        for j, pairs in y.items():
            u[j] = sum(value / v[i] for i, value in pairs) / (1 + sum(1 / v[i] for i, _ in pairs))
        new = {j: crowd.median[j] + s[j] * u[j] for j in u}
        z, sweeps, done = new, sweeps + 1, crowd.still(z, new)
    return z, sweeps


def tbp(crowd, levels, sweeps):
    """For so many sweeps. Returns the truths, and the objective with its constant."""
    ks, a, b, mu = range(levels), 1 + 1e-4, 1e-4, crowd.median
    spread = {j: fmean((x - mu[j]) ** 2 for x in xs) for j, xs in crowd.values.items()}
    nu = {j: len(xs) / (spread[j] + 0.001) for j, xs in crowd.values.items()}
    z, g, h, lam, evidence = dict(mu), {}, {}, {}, {}
    for j in z:
        ranks = [
            rank + 0.5
            for rank, other in enumerate(sorted(spread.values()))
            if math.isclose(other, spread[j], rel_tol=1e-12)
        ]
        g[j] = [0.1 / levels + 0.9 * (k == int(levels * fmean(ranks) / len(z))) for k in ks]
    for _ in range(sweeps):
        pi = [(sum(g[j][k] for j in z) + 1) / (len(z) + levels) for k in ks]
        for i, pairs in crowd.workers.items():
            for k in ks:
                mass = sum(g[j][k] for j, _ in pairs)
                h[i, k] = sum(g[j][k] * (x - z[j]) for j, x in pairs) / mass if mass >= 1e-12 else 0
                error = sum(g[j][k] * (x - z[j] - h[i, k]) ** 2 for j, x in pairs)
                lam[i, k] = (mass / 2 + a - 1) / (error / 2 + b)
        for j, pairs in crowd.tasks.items():
            terms = [(g[j][k] * lam[i, k], x - h[i, k]) for i, x in pairs for k in ks]
            terms.append((nu[j], mu[j]))
            z[j] = sum(w * x for w, x in terms) / sum(w for w, _ in terms)
            logs = [math.log(p) for p in pi]
            for i, x in pairs:
                for k in ks:
                    logs[k] += math.log(lam[i, k] / math.tau) / 2
                    logs[k] -= lam[i, k] * (x - z[j] - h[i, k]) ** 2 / 2
            g[j] = softmax(logs)
            evidence[j] = max(logs) - math.log(max(g[j]))
    objective = sum(evidence[j] - nu[j] * (z[j] - mu[j]) ** 2 / 2 for j in z)
    objective += sum((a - 1) * math.log(one) - b * one for one in lam.values())
    return z, objective + sum(map(math.log, pi))


def crh(crowd):
    z, sd, sweeps, done = crowd.median, crowd.sd, 0, False
    while not done and sweeps < 100:
        loss = {
            i: max(fmean((x - z[j]) ** 2 / sd[j] if sd[j] else 0 for j, x in pairs), 1e-12)
            for i, pairs in crowd.workers.items()
        }
        new = crowd.weighted({i: 1e-7 - math.log(loss[i] / sum(loss.values())) for i in loss})
        z, sweeps, done = new, sweeps + 1, crowd.still(z, new)
    return z, sweeps


def catd(crowd, count=1):
    z = crowd.median
    for _ in range(count):
        w = {}
        for i, pairs in crowd.workers.items():
            error = sum((x - z[j]) ** 2 for j, x in pairs)
            w[i] = chi2.ppf(0.025, len(pairs)) / max(error, 1e-9 * crowd.v)
        z = crowd.weighted(w)
    return z, count


def kdem(crowd):
    tasks = {j: pairs for j, pairs in crowd.tasks.items() if crowd.sd[j]}
    b = {j: median(abs(x - crowd.median[j]) for x in crowd.values[j]) for j in tasks}
    b = {j: b[j] + 1e-10 * crowd.sd[j] for j in b}
    c = dict.fromkeys(crowd.workers, 1)

    def pulls(j, t):
        total = sum(c[i] for i, _ in tasks[j])
        return [c[i] / total * math.exp(-(((t - x) / b[j]) ** 2)) for i, x in tasks[j]]

    sweeps, before, done = 0, math.inf, False
    while not done and sweeps < 99:
        loss = dict.fromkeys(c, 0)
        for j, pairs in tasks.items():
            density = {x: sum(pulls(j, x)) for _, x in pairs}
            norm = sum(c[i] * density[x] for i, x in pairs) / sum(c[i] for i, _ in pairs)
            for i, x in pairs:
                loss[i] += max(0, 1 - 2 * density[x] + norm) / len(pairs)
        total = sum(loss.values())
        c = {i: -math.log(max(loss[i] / total, 1e-12) / len(crowd.workers[i])) for i in c}
        sweeps, before, done = sweeps + 1, total, abs(total / before - 1) <= 1e-5

    z = dict(crowd.median)
    for j in tasks:
        heights = {}
        for t in set(crowd.values[j]):
            for _ in range(500):
                w = pulls(j, t)
                step = sum(w[k] * (x - t) for k, x in enumerate(crowd.values[j])) / sum(w)
                t += step
                if abs(step) < 1e-8 * b[j]:
                    break
            heights[t] = sum(pulls(j, t))
        z[j] = min(t for t in heights if heights[t] >= (1 - 1e-12) * max(heights.values()))
    return z, sweeps


def sureal(crowd):
    z, sweeps, change = {j: fmean(xs) for j, xs in crowd.values.items()}, 0, 1
    while True:
        h = {i: fmean(x - z[j] for j, x in pairs) for i, pairs in crowd.workers.items()}
        if change < 1e-8 or sweeps == 1000:
            return {j: z[j] + fmean(h.values()) for j in z}, sweeps
        w = {
            i: 1 / (fmean((x - z[j] - h[i]) ** 2 for j, x in pairs) + 1e-8)
            for i, pairs in crowd.workers.items()
        }
        new = {
            j: sum(w[i] * (x - h[i]) for i, x in pairs) / sum(w[i] for i, _ in pairs)
            for j, pairs in crowd.tasks.items()
        }
        z, sweeps, change = new, sweeps + 1, math.dist(z.values(), new.values())
