"""A methods paragraph, written from the recipe and the metrics."""

from importlib.metadata import version
from pathlib import PureWindowsPath
from typing import Any

from bioacoustic.errors import counted
from bioacoustic.metrics import summary
from bioacoustic.metrics.intervals import BOOTSTRAP_DRAWS
from bioacoustic.metrics.summary import percent, span, tested
from bioacoustic.runs.run import RunMetrics

# Anything else, a plugin included, goes by its registered name.
_PHRASES = {
    "frontend": {
        "mel_pcen": "a mel spectrogram with per-channel energy normalisation",
        "log_mel": "a log-mel spectrogram",
        "scalogram": "a wavelet scalogram",
        "mfcc": "mel-frequency cepstral coefficients",
        "mfcc_rearrange": "rearranged mel-frequency cepstral coefficients",
        "above_floor": "a spectrogram in decibels above each band's noise floor",
        "waveform": "its raw waveform",
    },
    "encoder": {
        "timm": "a convolutional network from timm",
        "autoencoder": "an autoencoder",
        "frame_cnn": "a convolutional network",
    },
    "head": {
        "lstm": "an LSTM",
        "gru": "a GRU",
        "attention": "attention",
        "pool": "pooling",
        "frame_lstm": "a two-way LSTM",
    },
    "classifier": {
        "dense": "a dense layer",
        "svm": "a support vector machine",
        "knn": "nearest neighbours",
        "logistic": "logistic regression",
        "ridge": "ridge regression",
    },
    "optimizer": {"adamw": "AdamW", "muon": "Muon", "sgd": "stochastic gradient descent"},
    "callback": {"swa": "stochastic weight averaging", "time_limit": "a time limit"},
}
_PRECISIONS = {"bf16-mixed": "bfloat16 mixed precision", "16-mixed": "float16 mixed precision"}
_BALANCE = {
    "classes": "Classes were given equal total weight.",
    "groups": "Classes, and the groups within each, were given equal total weight.",
    "none": "",
}


def methods_paragraph(recipe: dict[str, Any], metrics: RunMetrics) -> str:
    task = "Calls were detected" if "events" in metrics else "Sounds were classified"
    sentences = [
        f"{task} with bioacoustic {version('bioacoustic')} (seed {recipe['seed']}).",
        _audio(recipe, metrics),
        _pipeline(recipe),
        _training(recipe, metrics),
        _testing(metrics),
        summary.repeats(metrics),
        summary.FAST_DEV_RUN if summary.is_fast_dev_run(metrics) else None,
    ]
    return " ".join(filter(None, sentences))


def _audio(recipe: dict[str, Any], metrics: RunMetrics) -> str:
    data, limits = recipe["data"], metrics.get("band_limits", [])
    high_hz = dict(limits).get(recipe["encoder"]["name"], data["high_hz"])
    branches = [
        f" The {name} branch heard only up to {hertz:,} Hz." for name, hertz in limits if hertz < high_hz
    ]
    audio = "Synthetic audio" if metrics["synthetic"] else "Audio"
    return (
        f"{audio} was resampled to {data['sample_rate']:,} Hz and analysed from {data['low_hz']:,g} to "
        f"{high_hz:,g} Hz in windows of {data['window']:.3g} s.{''.join(branches)}"
        + " Each frequency band was measured against its median over the window."
        * bool(data.get("tight_clips"))
    )


def _pipeline(recipe: dict[str, Any]) -> str:
    steps = [f"represented by {_component('frontend', recipe['frontend'])}"]
    if recipe["encoder"]["name"] != "identity":
        steps.append(f"encoded by {_component('encoder', recipe['encoder'])}")
    if recipe["data"]["task"] == "calls":
        return (
            f"Each window was {', '.join(steps)}, and read by {_component('head', recipe['head'])}. For each step of "
            f"time and class, {_component('classifier', recipe['classifier'])} gave a score for a call's middle and "
            "the edges of its box. Calls were the peaks of that score that reached a threshold."
        )
    steps.append(f"summarised over time by {_component('head', recipe['head'])}")
    steps.append(f"and classified by {_component('classifier', recipe['classifier'])}")
    return f"Each window was {', '.join(steps)}."


def _training(recipe: dict[str, Any], metrics: RunMetrics) -> str:
    train, sentences = recipe["train"], []
    if train["init_from"]:  # A Windows path splits at either kind of slash.
        name = PureWindowsPath(train["init_from"]).name
        sentences.append(f"The initial weights came from an earlier model ({name}).")
    if metrics.get("chosen"):
        sentences.append("The classifier's settings were chosen within each fold's training data.")
    if any("mix" in chosen for chosen in metrics.get("chosen", {}).values()):
        sentences.append("So were the weights of the encoder's views.")
    if recipe["augment"]:
        sentences.append(f"Training data were augmented with {_value(recipe['augment'])}.")
    if trained_by_gradient(metrics):
        sentences.append(_gradient_descent(train, summary.finds_calls(metrics)))
    if rounds := train["hard_negative_rounds"]:
        sentences.append(f"The highest-scoring background was added in {counted(rounds, 'round')}.")
    return " ".join([*sentences, "" if summary.finds_calls(metrics) else _BALANCE[train["balance"]]]).strip()


def trained_by_gradient(metrics: RunMetrics) -> bool:
    return any(metrics["curves"].values())


def stops_early(train: dict[str, Any]) -> bool:
    """Weight averaging keeps the average and not the best epoch, so it turns early stopping off."""
    return bool(train["patience"]) and all(spec["name"] != "swa" for spec in train["callbacks"])


def _gradient_descent(train: dict[str, Any], finds_calls: bool) -> str:
    length = counted(train["epochs"], "epoch")
    if stops_early(train):
        length = (
            f"at most {length}, stopping after {train['patience']} without a better loss on a validation "
            "split of the training data"
        )
    rates = [f"{rate:g} for the {_slot_name(slot)}" for slot, rate in train["learning_rates"].items()]
    schedule = f"a {train['schedule']['name']} schedule{_arguments(train['schedule'])}"
    if warmup := train["warmup_epochs"]:
        schedule += f" and a warm-up of {warmup:g} epoch{'' if warmup == 1 else 's'}"
    steps = [f"batches of {train['batch_size']}"]
    if train["accumulate_grad_batches"] > 1:
        steps.append(f"gradients accumulated over {train['accumulate_grad_batches']} batches")
    if train["gradient_clip_val"]:
        steps.append(f"gradients clipped to a norm of {train['gradient_clip_val']:g}")
    if train["weight_decay"]:
        steps.append(f"weight decay {train['weight_decay']:g}")
    if train["precision"] in _PRECISIONS:
        steps.append(_PRECISIONS[train["precision"]])
    steps += [_component("callback", spec) for spec in train["callbacks"]]
    loss = f"the {train['loss']['name']} loss{_arguments(train['loss'])}"
    return (
        f"The network was trained on {'random crops, by focal and IoU losses,' if finds_calls else loss} with "
        f"{_component('optimizer', train['optimizer'])} for {length}. The learning rate was "
        f"{train['learning_rate']:g}{f' ({_joined(rates)})' if rates else ''}, with {schedule}. "
        f"Training used {_joined(steps)}."
    )


def _testing(metrics: RunMetrics) -> str:
    folds, name = len(metrics["folds"]), metrics["headline"]
    design = f"{folds}-fold cross-validation" if folds > 1 else "one held-out split"
    uncertainty = ""
    if interval := metrics["intervals"][name]:
        uncertainty = (
            f" (95% interval {span(interval)}, from {BOOTSTRAP_DRAWS:,} bootstrap resamples of "
            f"{metrics['units']:,} groups, recordings or clips)"
        )
    return (
        f"Performance on {metrics['measures']} was estimated by {design}: over {tested(metrics)}, "
        f"{summary.score_name(metrics, name)} was {percent(metrics[name])}{uncertainty}."
        + (
            " A detection found a call if their intersection over union was 0.5 or more."
            * (name == "event_f1")
        )
    )


def _component(slot: str, spec: dict[str, Any]) -> str:
    default = f"the {spec['name']} {_slot_name(slot)}"
    return _PHRASES[slot].get(spec["name"], default) + _arguments(spec)


def _slot_name(slot: str) -> str:
    return slot.replace("frontend", "front end")


def _joined(phrases: list[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def _arguments(spec: dict[str, Any]) -> str:
    given = {
        key: value
        for key, value in spec.items()
        if key not in ("name", "optional", "mixes") and value not in (None, [], {})
    }
    if "highpass_hz" in spec and not spec["highpass_hz"]:
        given.pop("highpass_order", None)
    text = ", ".join(f"{key.replace('_', ' ')}: {_value(value)}" for key, value in given.items())
    return f" ({text})" if text else ""


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value.get('name', '')}{_arguments(value)}".strip()
    if isinstance(value, list):
        return " and ".join(map(_value, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)
