"""Finding sounds like a few examples, with no training."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bioacoustic.audio.decode import Channel
from bioacoustic.data.results.folder import is_results, open_results
from bioacoustic.errors import InputError
from bioacoustic.inference.search import embeddings
from bioacoustic.inference.search.candidates import Candidates
from bioacoustic.inference.search.example import Example
from bioacoustic.inference.search.publishing import STORE, Plan, Recordings, publish, publishing
from bioacoustic.inference.search.query import Query
from bioacoustic.inference.search.store import Store
from bioacoustic.interrupts import interruptible
from bioacoustic.memory import keep_freed_memory
from bioacoustic.outputs import OutputFolder
from bioacoustic.pipeline.presets import BIRDNET
from bioacoustic.storage import check_writable


@interruptible()
def search(
    examples: str | Path | None = None,
    audio: str | Path | Iterable[str | Path] = (),
    out: str | Path | None = None,
    birdnet: bool | None = None,
    store: str | Path | None = None,
    workers: int = 1,
    cluster: str | None = None,
    channel: Channel | None = None,
    time_pattern: str | None = None,
    timezone: str | None = None,
    site_level: int | None = None,
    site_pattern: str | None = None,
    sites: str | Path | None = None,
    band: tuple[float, float] | None = None,
    site: str | None = None,
) -> Candidates:
    """Rank the sounds in recordings by their likeness to `examples`: a clip, a folder of clips, or annotations.

    `out` gets each class's best 5,000 candidates in `detections.csv`, and `recordings.csv`. The ranking learns
    from the verdicts in `out`. With only `out`, its search is ranked again and no recording is opened.

    BirdNET is used if it is installed and hears the call's band. `birdnet=False` leaves it out, and True requires it.
    What is computed from the recordings is kept in `out`, or in `store`, which several searches can share.
    `band` is the call's lowest and highest frequency in Hz, for clips that also hold other sounds.
    The other arguments are as in `detect`.
    """
    inputs = [Path(path).expanduser() for path in ([audio] if isinstance(audio, str | Path) else audio)]
    if out is None or (examples is None) == bool(inputs):
        raise InputError("Give the examples, the recordings and --out, or only --out to rank a search again.")
    folder = OutputFolder(Path(out).expanduser())
    survey_options = time_pattern, timezone, site_level, site_pattern, sites, site
    keep_freed_memory()
    if examples is None:
        if any(option is not None for option in (birdnet, store, cluster, channel, band, *survey_options)):
            raise InputError(
                "Ranking again takes only --out. To change a search, give its examples and recordings."
            )
        return _rank_again(folder.root)
    # Imported here, so that ranking again does not wait for them.
    from bioacoustic.data.defaults import checked_channel
    from bioacoustic.inference.detection.survey import Survey
    from bioacoustic.inference.search.example_files import read_examples
    from bioacoustic.inference.search.scanning import scan_survey

    if band and not (len(band) == 2 and 0 <= band[0] < band[1]):
        raise InputError(f"--band must be a lower and a higher frequency in Hz, not {band}.")
    if birdnet:
        BIRDNET.file()
    survey, channel = Survey.plan(inputs, folder.root, *survey_options), checked_channel(channel) or "first"
    calls = read_examples(Path(examples).expanduser(), channel, band, notes := list[str]())
    check_writable(folder.state / "search.lock")
    plan = plan_search(calls, Store(Path(store).expanduser() if store else folder.state / STORE), birdnet)
    found = scan_survey(survey, plan, folder, channel, workers, cluster)
    return replace(found, notes=notes + found.notes)


def plan_search(calls: Iterable[tuple[str, list[Example]]], store: Store, birdnet: bool | None) -> Plan:
    """Each class's query, which is added to the store."""
    queries, without = {}, {}
    for label, examples in calls:
        queries[label] = query = Query.of(examples)
        query.save(store)
        if birdnet is False:
            without[label] = "it was turned off"
        elif not (birdnet or embeddings.hears(query.scale)):
            without[label] = "it is made for calls from {:,} to {:,} Hz".format(*embeddings.HEARD)
        elif not BIRDNET.installed:
            without[label] = "it is not installed. For birds, `bioacoustic download birdnet` finds more"
        elif query.name not in (table := store.table(embeddings.EXAMPLES_TABLE)):
            table.add({query.name: {"vector": embeddings.embed_examples(examples)}})
    return Plan(store, queries, without)


def _rank_again(out: Path) -> Candidates:
    """Every search in the folder, or the one whose `detections-N.csv` is given. Gives the first."""
    if not (is_results(out) or out.is_file()):
        raise InputError(f"{out} holds no search to rank again. Give the examples and the recordings.")
    folder = OutputFolder(out.parent if out.is_file() else out)
    with publishing(folder):
        first = open_results(out)
        every = [first, *(() if out.is_file() else map(open_results, first.others))]
        if not (searches := [results for results in every if results.about.get("kind") == "search"]):
            raise InputError(
                f"{out} has results of `detect`, and only those of `search` can be ranked again."
            )
        found = []
        for results in searches:
            listed = Recordings(
                results.recordings(), results.gaps(), results.sites(), Path(results.manifest["root"])
            )
            found.append(publish(Plan.of(results), folder, results.about["search"]["owner"], listed))
    return replace(found[0], written=[path for each in found for path in each.written])
