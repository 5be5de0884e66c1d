"""Plain loops, written from the equations. Nothing here comes from the product."""

import math
from collections import defaultdict
from statistics import fmean, median

A, B = 1 + 1e-4, 1e-4


def pairwise_scale(values):
    return 1.1926 * median(median(abs(c - d) for d in values) for c in values)


class Paper:
    """Sections 4.2 and 5.2 of the paper. Truths `z` are on the model's scale."""

    def __init__(self, claims, multiplicative):
        self.by_task, self.by_worker = defaultdict(dict), defaultdict(dict)
        for task, worker, x in zip(claims.task, claims.worker, claims.value, strict=True):
            y = math.log(x or 1e-4) if multiplicative else x
            self.by_task[task][worker] = self.by_worker[worker][task] = y
        self.mu = {j: median(ys.values()) for j, ys in self.by_task.items()}
        self.scale = {j: pairwise_scale(ys.values()) for j, ys in self.by_task.items()}

    def abilities(self, z):
        h, lam = {}, {}
        for i, ys in self.by_worker.items():
            h[i] = sum(y - z[j] for j, y in ys.items()) / len(ys)
            error = sum((y - z[j] - h[i]) ** 2 for j, y in ys.items())
            lam[i] = (len(ys) / 2 + A - 1) / (error / 2 + B)
        return h, lam

    def truths(self, h, lam):
        z, precision = dict(self.mu), dict.fromkeys(self.mu, math.inf)
        for j, ys in self.by_task.items():
            if self.scale[j] > 0:
                nu = 1 / self.scale[j] ** 2
                precision[j] = nu + sum(lam[i] for i in ys)
                weighted = sum(lam[i] * (y - h[i]) for i, y in ys.items())
                z[j] = (nu * self.mu[j] + weighted) / precision[j]
        return z, precision

    def solve(self, tolerance=1e-6):
        """Until no truth moves by more than `tolerance` of the claims' RMS about their medians."""
        squares = [(y - self.mu[j]) ** 2 for j, ys in self.by_task.items() for y in ys.values()]
        z = self.mu
        while True:
            before, (z, precision) = z, self.truths(*self.abilities(z))
            if max(abs(z[j] - before[j]) for j in z) <= tolerance * math.sqrt(fmean(squares)):
                return z, precision, *self.abilities(z)


def robust(rows, sweeps):
    """The additive robust model of docs/design/models.md, for one sound group of workers."""
    tasks, workers = defaultdict(list), defaultdict(list)
    for j, i, y in rows:
        tasks[j].append((i, y))
        workers[i].append((j, y))
    z = {j: median(y for _, y in claims) for j, claims in tasks.items()}
    deviations = sorted(abs(y - z[j]) for j, _, y in rows if y != z[j])
    s0 = s2 = tau2 = (1.4826 * deviations[(len(deviations) - 1) // 2]) ** 2
    v, g, u = dict.fromkeys(tasks, 0), dict.fromkeys(tasks, 1), {}
    h, vh, lam = (dict.fromkeys(workers, start) for start in (0, s0, 1 / s0))
    for _ in range(sweeps):
        for j, claims in tasks.items():
            e2 = {i: (y - z[j] - h[i]) ** 2 + v[j] + vh[i] for i, y in claims}
            for i in e2:
                u[j, i] = 5 / (4 + lam[i] * g[j] * e2[i])
            g[j] = max(0.1, (3 + len(e2)) / (3 + sum(u[j, i] * lam[i] * e2[i] for i in e2)))
            v[j] = 1 / sum(u[j, i] * g[j] * lam[i] for i in e2)
            z[j] = v[j] * sum(u[j, i] * g[j] * lam[i] * (y - h[i]) for i, y in claims)
        for i, claims in workers.items():
            weight = {j: u[j, i] * g[j] for j, _ in claims}
            vh[i] = 1 / (lam[i] * sum(weight.values()) + 1 / tau2)
            h[i] = vh[i] * lam[i] * sum(weight[j] * (y - z[j]) for j, y in claims)
            error = sum(weight[j] * ((y - z[j] - h[i]) ** 2 + v[j] + vh[i]) for j, y in claims)
            lam[i] = (len(claims) + 3) / (error + 3 * s2)
        shift = fmean(h.values())
        z, h = {j: z[j] + shift for j in z}, {i: h[i] - shift for i in h}
        s2 = min(max(1 / fmean(lam.values()), 0.1 * s0), 10 * s0)
        tau2 = max(fmean(h[i] ** 2 + vh[i] for i in h), s2 / 4)
    middle = median(h.values())
    reach = max(8 * median(abs(bias - middle) for bias in h.values()), 4 * math.sqrt(s2))
    votes = {i: max(1 - ((h[i] - middle) / reach) ** 2, 0) ** 2 for i in h}
    centre = sum(votes[i] * h[i] for i in h) / sum(votes.values())
    z, h = {j: z[j] + centre for j in z}, {i: h[i] - centre for i in h}
    error = {j: math.sqrt(1.5 * v[j] + tau2 / len(workers)) for j in v}
    return z, error, h, lam


class Ledger:
    """The claims that count, by the rules of docs/reference/claims.md. A claim is a dict."""

    def __init__(self, repeats):
        self.repeats, self.held = repeats, []

    def add(self, claim):
        same = [old for old in self.held if claim["id"] and old["id"] == claim["id"]]
        if same != [claim]:
            self.held = [old for old in self.held if old not in same] + [claim]

    def retract(self, claim_id):
        self.held = [claim for claim in self.held if claim["id"] != claim_id]

    def retract_like(self, task, worker, value, time):
        """A value or a time that is None is left out."""
        theirs = [c for c in self.held if (c["task"], c["worker"]) == (task, worker)]
        fitting = [c for c in theirs if value in (None, c["value"]) and time in (None, c["time"])]
        if worker and not fitting:
            has_winner = self.repeats in ("last", "first")
            fitting = [c for c in theirs if not has_winner or any(c is w for w in self.counting())]
        if self.repeats in ("last", "first") and worker and value is time is None:
            fitting = [c for c in fitting if any(c is w for w in self.counting())]
        self.held = [claim for claim in self.held if not (fitting and claim is fitting[-1])]

    def counting(self):
        answers = defaultdict(list)
        for arrival, claim in enumerate(self.held):
            alone = self.repeats == "all" or not claim["worker"]
            key = arrival if alone else (claim["task"], claim["worker"])
            answers[key].append((claim["time"], arrival))
        if self.repeats == "mean":
            parts = ([self.held[k] for _, k in ranks] for ranks in answers.values())
            return [own[0] | {"value": fmean(c["value"] for c in own)} for own in parts]
        pick = min if self.repeats == "first" else max
        return [self.held[pick(ranks)[1]] for ranks in answers.values()]
