"""A methods paragraph, written from the recipe and the metrics."""

from importlib.metadata import version
from typing import Any

from bioacoustic.errors import counted
from bioacoustic.metrics.clips import BOOTSTRAP_DRAWS, SCORE_NAMES
from bioacoustic.metrics.summary import percent, span, tested

# Anything else, a plugin included, goes by its registered name.
_PHRASES = {
    "frontend": {
        "mel_pcen": "a mel spectrogram with per-channel energy normalisation",
        "log_mel": "a log-mel spectrogram",
        "scalogram": "a wavelet scalogram",
        "mfcc": "mel-frequency cepstral coefficients",
        "mfcc_rearrange": "rearranged mel-frequency cepstral coefficients",
        "waveform": "its raw waveform",
    },
    "encoder": {"timm": "a convolutional network from timm", "autoencoder": "an autoencoder"},
    "head": {"lstm": "an LSTM", "gru": "a GRU", "attention": "attention", "pool": "pooling"},
    "classifier": {
        "dense": "a dense layer",
        "svm": "a support vector machine",
        "knn": "nearest neighbours",
        "logistic": "logistic regression",
        "ridge": "ridge regression",
    },
}
_BALANCE = {
    "classes": "Classes were given equal total weight.",
    "groups": "Classes, and the groups within each, were given equal total weight.",
    "none": "",
}


def methods_paragraph(recipe: dict[str, Any], metrics: dict[str, Any]) -> str:
    sentences = [
        f"Sounds were classified with bioacoustic {version('bioacoustic')} (seed {recipe['seed']}).",
        _audio(recipe, metrics),
        _pipeline(recipe),
        _training(recipe, metrics),
        _testing(metrics),
    ]
    return " ".join(filter(None, sentences))


def _audio(recipe: dict[str, Any], metrics: dict[str, Any]) -> str:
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
    steps.append(f"summarised over time by {_component('head', recipe['head'])}")
    steps.append(f"and classified by {_component('classifier', recipe['classifier'])}")
    return f"Each window was {', '.join(steps)}."


def _training(recipe: dict[str, Any], metrics: dict[str, Any]) -> str:
    train, sentences = recipe["train"], []
    if metrics.get("chosen"):
        sentences.append("The classifier's settings were chosen within each fold's training data.")
    if recipe["augment"]:
        sentences.append(f"Training data were augmented with {_value(recipe['augment'])}.")
    # Only a network that was trained by gradient has curves.
    if any(metrics["curves"].values()):
        decay = f", weight decay {train['weight_decay']:g}" if train["weight_decay"] else ""
        length = f"for {counted(train['epochs'], 'epoch')}"
        if train["patience"]:
            length = (
                f"for at most {counted(train['epochs'], 'epoch')}, stopping after {train['patience']} "
                "without a better loss on a validation split of the training data"
            )
        sentences.append(
            f"The network was trained on the {_value(train['loss'])} loss with {_value(train['optimizer'])} (learning rate "
            f"{train['learning_rate']:g}, {_value(train['schedule'])} schedule{decay}, batches of "
            f"{train['batch_size']}) {length}."
        )
    if rounds := train["hard_negative_rounds"]:
        sentences.append(f"The highest-scoring background was added in {counted(rounds, 'round')}.")
    return " ".join([*sentences, _BALANCE[train["balance"]]]).strip()


def _testing(metrics: dict[str, Any]) -> str:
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
        f"{SCORE_NAMES[name]} was {percent(metrics[name])}{uncertainty}."
        + (
            " A detection found a call if their intersection over union was 0.5 or more."
            * ("events" in metrics)
        )
    )


def _component(slot: str, spec: dict[str, Any]) -> str:
    default = f"the {spec['name']} {slot.replace('frontend', 'front end')}"
    return _PHRASES[slot].get(spec["name"], default) + _arguments(spec)


def _arguments(spec: dict[str, Any]) -> str:
    given = {key: value for key, value in spec.items() if key != "name" and value not in (None, [], {})}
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
