"""A run's figures, and its report: one self-contained HTML page."""

import io
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bioacoustic.console import note
from bioacoustic.errors import InputError
from bioacoustic.metrics import summary
from bioacoustic.metrics.mistakes import describe_rows, worst_mistakes
from bioacoustic.metrics.types import Metrics
from bioacoustic.reporting import call_figures, drawing, figures, sounds
from bioacoustic.reporting.embedding_figures import embedding_figures
from bioacoustic.reporting.methods import methods_paragraph
from bioacoustic.reporting.sharing import PathHider, data_uri, render
from bioacoustic.runs.run import RunResult
from bioacoustic.storage import write_text

CLOSE_UP_CLASSES = 30


def write_report(result: RunResult) -> None:
    """Write figures/*.png and report.html into the run folder."""
    hide = PathHider.of([result])
    metrics, recipe = hide(result.metrics), hide(result.recipe)
    examples = {} if result.calls else _class_examples(result)
    images = {}
    with drawing.style():
        for name, figure in _figures(result):
            drawing.save(figure, path := result.figures_folder / f"{name}.png")
            with Image.open(path) as image:
                width = round(image.width * 100 / figure.dpi)
            images[name] = {"uri": data_uri("image/png", path.read_bytes()), "width": width}
        if examples:
            drawing.save(figures.class_sounds(examples), result.figures_folder / "classes.png")
    page = render(
        "report.html",
        title=result.name,
        metrics=metrics,
        data=recipe["data"]["path"],
        headline=summary.score_name(metrics, metrics["headline"]),
        item=summary.item_name(metrics),
        repeats=summary.repeats(metrics),
        scope=summary.scope(metrics),
        scores=summary.score_rows(metrics),
        events=(events := metrics.get("events"))
        and (summary.event_sentence(events), summary.event_rows(events)),
        baselines=summary.baselines(metrics),
        warnings=summary.warnings(metrics),
        cautions=summary.cautions(metrics),
        baseline_names=summary.baseline_names(metrics),
        synthetic=summary.SYNTHETIC,
        confused_with=_commonest_confusions(metrics),
        mixes={fold: chosen["mix"] for fold, chosen in metrics.get("chosen", {}).items() if "mix" in chosen},
        images=images,
        embedding_fold=result.embeddings and result.embeddings.fold,
        examples={name: _shown(picture) for name, picture in examples.items()},
        mistakes=[] if result.calls else _mistakes(result, hide),
        errors=events and summary.error_sentence(events),
        methods=methods_paragraph(recipe, metrics),
    )
    write_text(result.report_path, page)


def _figures(result: RunResult) -> Iterator[tuple[str, Figure]]:
    metrics = result.metrics
    if any(metrics["curves"].values()):
        yield "curves", figures.curves(metrics["curves"])
    if result.calls:
        yield "precision_recall", call_figures.precision_recall(result)
        yield "stretches", call_figures.stretches(result)
        return
    if metrics["confusion"]:
        yield "confusion", figures.confusion(metrics, drawing.MAX_CLASSES_DRAWN)
        if len(metrics["confusion"]) > figures.MAX_ANNOTATED_CLASSES:
            yield "confusion_close_up", figures.confusion(metrics, CLOSE_UP_CLASSES)
    yield "calibration", figures.calibration(metrics["calibration"])
    if result.embeddings:
        yield from embedding_figures(result.embeddings, result.predictions).items()


def _class_examples(result: RunResult) -> dict[str, sounds.Picture]:
    """The highest-scoring clip of each class. A class whose clip cannot be read is left out."""
    predictions, examples = result.predictions, {}
    commonest = np.argsort(-predictions.targets.sum(axis=0), kind="stable")[: drawing.MAX_CLASSES_DRAWN]
    for column in np.sort(commonest):
        rows = np.flatnonzero(predictions.targets[:, column] & (predictions.weights > 0))
        if len(rows) and (sound := _excerpt(result, rows[predictions.scores[rows, column].argmax()])):
            examples[predictions.classes[column]] = sounds.picture(replace(sound, attention=None))
    return examples


def _mistakes(result: RunResult, hide: PathHider) -> list[dict[str, Any]]:
    rows = worst_mistakes(result.predictions)
    mistakes = [dict(clip) for clip in hide(describe_rows(result.predictions, rows))]
    for row, mistake in zip(rows, mistakes, strict=True):
        if sound := _excerpt(result, row):
            mistake |= _shown(sounds.picture(sound))
            mistake["audio"] = data_uri("audio/mpeg", sounds.mp3(sound))
            mistake["playback"] = sounds.playback_note(sound)
            mistake["attention"] = sound.attention is not None
    return mistakes


def _excerpt(result: RunResult, row: int) -> sounds.Excerpt | None:
    try:
        return sounds.excerpt(result, row)
    except InputError as error:
        note(f"The report lacks one clip's audio. {error}")
        return None


def _shown(picture: sounds.Picture) -> dict[str, str]:
    file = io.BytesIO()
    picture.image.save(file, "WEBP", quality=60, method=0)
    return {"image": data_uri("image/webp", file.getvalue()), "extent": picture.extent}


def _commonest_confusions(metrics: Metrics) -> dict[str, str]:
    """For each class with mistakes, the wrong answer that it got most often."""
    if not metrics["confusion"]:
        return {}
    names, counts = [row["class"] for row in metrics["per_class"]], np.array(metrics["confusion"])
    np.fill_diagonal(counts, 0)
    return {
        name: f"{names[row.argmax()]} ({row.max()})"
        for name, row in zip(names, counts, strict=True)
        if row.any()
    }
