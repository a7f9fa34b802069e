"""How often `review`'s 95% intervals hold the truth, on simulated detections whose every call is known.

    python benchmarks/review_coverage.py [REPEATS]

Each repeat makes new detections, hears the 30 best first, and then the random sample in `review`'s own order.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

from bioacoustic.reviewing.estimates import estimate_from
from bioacoustic.reviewing.sample import lots, sample_order

# The number of detections, their scores, the chance that one with a score is a call, and the results' threshold.
SHAPES = {
    "calibrated": (5000, lambda r, n: r.uniform(0.1, 1, n), lambda s: s, 0.5),
    "mostly low scores": (
        20000,
        lambda r, n: 0.1 + 0.9 * r.beta(0.6, 3, n),
        lambda s: expit(9 * (s - 0.4)),
        None,
    ),
    "good detector": (5000, lambda r, n: 0.5 + 0.5 * r.beta(3, 0.7, n), lambda s: expit(8 * (s - 0.6)), 0.5),
    "rare calls in a search": (
        5000,
        lambda r, n: 2 + r.exponential(0.8, n),
        lambda s: expit(2.5 * (s - 5)),
        None,
    ),
    "useless scores": (5000, lambda r, n: r.uniform(0, 1, n), lambda s: 0 * s + 0.3, None),
    "loud false alarms": (5000, lambda r, n: r.uniform(0, 1, n), lambda s: 0.1 + 3 * s * (1 - s), None),
    "few detections": (600, lambda r, n: r.uniform(0.3, 1, n), lambda s: expit(7 * (s - 0.55)), 0.5),
}
SIZES = (50, 100, 200, 400)
BEST_FIRST = 30
RECORDINGS = pd.DataFrame({"file": ["a.wav"], "checksum": ""})


def one_review(shape: str, size: int, random: np.random.Generator, thresholds: bool) -> dict[str, float]:
    count, draw, chance, threshold = SHAPES[shape]
    scores = draw(random, count).round(4)
    true = random.random(count) < chance(scores)
    start = random.uniform(0, 3600, count)
    detections = pd.DataFrame({"recording": 0, "start": start, "end": start + 1, "score": scores})
    order = sample_order(scores, lots(detections, RECORDINGS), threshold)
    heard = np.append(np.argsort(-scores)[:BEST_FIRST], order[:size])
    said = np.full(count, "", "U3")
    said[heard] = np.where(true[heard], "yes", "no")
    estimate = estimate_from("call", scores, order, said, threshold)

    def holds(interval: tuple[float, float, float], truth: float) -> bool:
        return interval[1] - 1e-9 <= truth <= interval[2] + 1e-9

    cut = np.quantile(scores, random.uniform(0, 0.9))
    site = (random.random(count) < 0.1) & (scores >= cut)
    everything = estimate.precision(scores.min())
    found = {
        "all": holds(everything, true.mean()),
        "any threshold": holds(estimate.precision(cut), true[scores >= cut].mean()),
        "one site": holds(estimate.true_calls(scores[site], cut), true[site].sum()),
        "bias": everything[0] - true.mean(),
        "width": everything[2] - everything[1],
    }
    for name, assured in {"at 0.8": False, "at 0.8, assured": True}.items():
        if thresholds and (chosen := estimate.threshold_for(0.8, assured)) is not None:
            found[name] = true[scores >= chosen].mean()
    return found


def main(repeats: int = 500) -> None:
    random = np.random.default_rng(0)
    reviews = pd.DataFrame(
        {"shape": shape, "verdicts": size} | one_review(shape, size, random, repeat % 5 == 0)
        for shape in SHAPES
        for size in SIZES
        for repeat in range(repeats)
    )
    for by in (["shape", "verdicts"], "shape", "verdicts"):
        print(reviews.groupby(by, sort=False).mean(numeric_only=True).round(3).to_string(), end="\n\n")
    print(reviews.mean(numeric_only=True).round(3).to_string())
    for name in ("at 0.8", "at 0.8, assured"):
        print(f"Thresholds {name} that truly reach it: {(reviews[name].dropna() >= 0.8).mean():.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
