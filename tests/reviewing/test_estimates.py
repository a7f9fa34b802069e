import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from bioacoustic.data.results.folder import open_results
from bioacoustic.data.results.verdicts import add_verdicts
from bioacoustic.reviewing.estimates import estimate_from, precision_estimates
from bioacoustic.reviewing.sample import band_of, lots, sample_order, score_bands
from bioacoustic.reviewing.stratified import stratified_total


def in_sample_order(survey, detections):
    scores = detections["score"].to_numpy()
    return detections.iloc[sample_order(scores, lots(detections, survey.recordings), 0.5)]


@pytest.mark.parametrize(("heard", "confirmed"), [(30, 0), (30, 11), (7, 7)])
def test_one_large_band_gives_wilsons_interval(heard, confirmed):
    size = np.array([10**9])
    _, low, high = stratified_total(size, size, np.array([heard]), np.array([confirmed]))
    assert [low / 1e9, high / 1e9] == pytest.approx(
        binomtest(confirmed, heard).proportion_ci(method="wilson"), abs=1e-5
    )


def test_intervals_hold_the_truth_19_times_in_20_although_the_best_were_heard_first():
    random, held, errors = np.random.default_rng(0), [], []
    shapes = [lambda s: s, lambda s: expit(9 * (s - 0.6)), lambda s: 0.1 + 3 * s * (1 - s)]
    for repeat in range(600):
        scores = random.beta(1, 1 + repeat % 2, 800)
        true = random.random(800) < shapes[repeat % 3](scores)
        order = sample_order(scores, random.random(800), None)
        heard = np.isin(np.arange(800), order[: random.integers(40, 200)]) | (
            scores > np.quantile(scores, 0.85)
        )
        estimate = estimate_from("owl", scores, order, np.where(heard, np.where(true, "yes", "no"), ""), None)
        threshold = np.quantile(scores, random.uniform(0, 0.8))
        value, low, high = estimate.precision(threshold)
        held.append(low <= true[scores >= threshold].mean() <= high)
        errors.append(value - true[scores >= threshold].mean())
    assert 0.93 <= np.mean(held) <= 0.97
    assert abs(np.mean(errors)) < 0.01


def test_counts_and_thresholds_worked_out_by_hand():
    scores = np.repeat([0.2, 0.9], [900, 100])
    words = np.full(1000, "", object)
    words[:10], words[900:910] = ["yes"] * 2 + ["no"] * 7 + ["unsure"], ["yes"] * 9 + ["no"]
    order = np.r_[:10, 900:910, 10:900, 910:1000]
    estimate = estimate_from("owl", scores, order, words, None)
    assert estimate.precision(0)[0] == pytest.approx(0.27)
    assert estimate.precision(0.9)[0] == pytest.approx(0.9)
    assert np.isnan(estimate.precision(0.95)[0])
    assert estimate.true_calls([0.2] * 50 + [0.9] * 10)[0] == pytest.approx(19)
    assert estimate.true_calls(scores) == pytest.approx(estimate.calls_above(0))
    assert 0.2 < estimate.threshold_for(0.85) < 0.22
    assert estimate.threshold_for(0.85, assured=True) is None
    assert "11 were confirmed and 8 rejected; 1 were uncertain" in estimate.methods()


def test_the_sample_reaches_every_band_and_mostly_stays_above_the_threshold():
    random = np.random.default_rng(0)
    scores = 0.05 + 0.95 * random.beta(0.5, 4, 100_000)
    sample = scores[sample_order(scores, random.random(len(scores)), 0.5)[:60]]
    edges = score_bands(scores, 0.5)
    assert set(band_of(sample, edges)) == set(range(8))
    assert 0.6 < (sample >= 0.5).mean() < 0.85


def test_the_draw_is_the_same_in_every_version_and_folder():
    detections = pd.DataFrame({"recording": 0, "start": [0, 1.5], "end": [1, 2.5], "score": 0.75})
    for file in ("a.wav", "D:\\moved\\a.wav"):
        drawn = lots(detections, pd.DataFrame({"file": [file], "checksum": "9-0a"}))
        assert drawn == pytest.approx([0.91646, 0.560527], abs=1e-6)


def test_only_the_random_sample_gives_an_estimate_and_only_for_its_own_scores(survey):
    detections = survey.detections()
    add_verdicts(survey.root, survey.verdicts(detections.nlargest(12, "score")))
    assert precision_estimates(open_results(survey.root)) == {}

    add_verdicts(survey.root, survey.verdicts(in_sample_order(survey, detections)[:24], chosen="random"))
    estimate = precision_estimates(open_results(survey.root))["owl"]
    assert 24 <= len(estimate.sample_scores) < 30
    assert estimate.precision(0.5)[1] < 0.5 < estimate.precision(0.5)[2]

    assert precision_estimates(open_results(survey.write(survey.detections(seed=1), "another model"))) == {}
    survey.write(survey.detections(seed=2))
    assert precision_estimates(open_results(survey.root)) == {}


def test_a_full_count_is_exact(survey):
    add_verdicts(survey.root, survey.verdicts(survey.detections()))
    estimate = precision_estimates(open_results(survey.root))["owl"]
    assert estimate.calls_above(0.5) == pytest.approx((30, 30, 30), abs=1e-6)
    assert "all 60 detections" in estimate.methods()
