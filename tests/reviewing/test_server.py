import io
import json
import socket
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

from bioacoustic.data.results.verdicts import TABLE, add_verdicts, read_verdicts
from bioacoustic.errors import InputError
from bioacoustic.reviewing.history import Occasions
from bioacoustic.reviewing.jobs import search_job, shown_lines
from bioacoustic.reviewing.review import review
from bioacoustic.reviewing.session import Session
from bioacoustic.reviewing.sounds import Box, excerpt, picture, playback


def starts(session, mode, count=100):
    return [(item["site"], item["start"]) for item in session.queue("owl", mode, count)["items"]]


def answer(session, item, verdict, chosen="best"):
    return session.give([item | {"verdict": verdict, "chosen": chosen}])


@pytest.fixture
def session(survey):
    return Session(survey.root, Occasions())


def test_the_best_come_first_and_a_new_session_goes_on_from_there(survey, session):
    best = session.queue("owl", "best", 3)["items"]
    assert [item["score"] for item in best] == survey.detections()["score"].nlargest(3).tolist()
    answer(session, best[0], "yes", "uncertain")
    again = Session(survey.root, Occasions())
    assert again.state()["last"] == {"label": "owl", "mode": "uncertain"}
    assert again.queue("owl", "best", 2) == {
        "items": best[1:],
        "progress": {"yes": 1, "no": 0, "unsure": 0, "done": 1, "of": 60},
    }


def test_the_least_certain_lie_between_the_yeses_and_the_noes(survey, session):
    ranked = survey.detections().sort_values("score", ascending=False)
    add_verdicts(survey.root, survey.verdicts(ranked.iloc[[0, 20, 27, 59]], ["yes", "yes", "no", "no"]))
    scores = [item["score"] for item in session.queue("owl", "uncertain", 6)["items"]]
    assert sorted(scores) == sorted(ranked["score"][21:27])
    survey.write(survey.detections(), even_odds={"owl": ranked["score"].iloc[40]})
    scores = [item["score"] for item in session.queue("owl", "uncertain", 4)["items"]]
    assert sorted(scores) == sorted(ranked["score"][38:42])


def test_a_random_sample_hides_its_scores_and_stores_them(survey, session):
    candidates = survey.detections().eval("start = start + 0.5\nend = end + 0.5\nscore = score - 0.5")
    survey.write(survey.detections(), candidates=candidates)
    items = session.queue("owl", "random", 200)["items"]
    assert len(items) == 120 and len(starts(session, "best", 200)) == 60
    assert {item["score"] for item in items} == {None}
    answer(session, items[1], "no", "random")
    assert session.queue("owl", "random", 1)["progress"]["done"] == 0  # The first was skipped.
    answer(session, items[0], "no", "random")
    assert session.queue("owl", "random", 1)["progress"]["done"] == 2
    assert read_verdicts(survey.root)["score"].notna().all()


def test_a_history_moves_on_at_the_first_yes(survey, session):
    ranked = survey.detections().sort_values("score", ascending=False)
    north = [("north", start) for start in ranked.query("recording == 0")["start"]]
    first, second, *_ = session.queue("owl", "history", 12)["items"]
    assert starts(session, "history")[:3] == north[:3] and first["cell"] == "north, from 2024-05-01"
    answer(session, first, "no", "history")
    assert starts(session, "history")[:3] == north[1:4]
    answer(session, second, "yes", "history")
    south = session.queue("owl", "history", 1)["items"][0]
    answer(session, south | {"start": 0.5, "end": 0.9}, "yes", "drawn")
    assert {site for site, _ in starts(session, "history")} == {"west"}
    assert session.queue("owl", "history", 1)["progress"] == {
        "yes": 2,
        "no": 1,
        "unsure": 0,
        "done": 2,
        "of": 3,
    }


def test_undo_brings_back_the_verdict_before(survey, session):
    item = session.queue("owl", "best", 1)["items"][0]
    first = answer(session, item | {"call_start": item["start"] + 0.1}, "yes")
    before = read_verdicts(survey.root)
    session.give(answer(session, item, "no", "history"))
    pd.testing.assert_frame_equal(read_verdicts(survey.root), before)
    session.give(first)
    assert read_verdicts(survey.root).empty


def test_a_drawn_call_is_shown_at_once_among_the_detections_in_view(session):
    item = session.queue("owl", "best", 1)["items"][0]
    answer(session, item | {"start": 2.5, "end": 2.8}, "yes", "drawn")
    boxes = session.nearby(item["recording"], "owl", 2.3, 3.1)
    assert [(box["start"], box["verdict"]) for box in boxes] == [(2.5, "yes"), (2, ""), (3, "")]


def test_work_goes_on_while_the_table_has_a_typo(survey, session):
    first, second = session.queue("owl", "best", 2)["items"]
    answer(session, first, "yes")
    table = (survey.root / TABLE).read_text("utf-8")
    (survey.root / TABLE).write_text(table.replace(",yes,", ",yse,"), "utf-8")
    answer(session, second, "no")
    assert len(starts(session, "best")) == 58
    assert ["line 2" in problem for problem in session.state()["problems"]] == [True]
    (survey.root / TABLE).write_text(table, "utf-8")
    assert session.state()["problems"] == [] and len(pd.read_csv(survey.root / TABLE)) == 2


@pytest.mark.parametrize(
    ("rate", "hertz", "seconds", "speed"),
    [(384_000, 45_000, 0.004, 0.1), (48_000, 100, 1, 8), (8000, 1500, 0.3, 1)],
)
def test_a_call_is_drawn_in_its_place_and_played_into_hearing(tmp_path, rate, hertz, seconds, speed):
    samples = 0.01 * np.random.default_rng(0).normal(size=round(8 * seconds * rate))
    times = np.arange(round(seconds * rate)) / rate
    samples[3 * len(times) : 4 * len(times)] += (
        0.3 * np.sin(2 * np.pi * hertz * times) * np.hanning(len(times))
    )
    soundfile.write(tmp_path / "call.wav", samples, rate)
    sound = excerpt(tmp_path / "call.wav", 1, Box(2.8 * seconds, 3.8 * seconds, 0.8 * hertz, 1.4 * hertz))

    image, view = np.asarray(Image.open(io.BytesIO(picture(sound))).convert("L")), sound.view
    down, across = (np.mean(np.nonzero(image > 0.95 * image.max()), axis=1) + 0.5) / image.shape
    assert view.start + across * (view.end - view.start) == pytest.approx(3.5 * seconds, rel=0.01)
    assert view.high - down * (view.high - view.low) == pytest.approx(hertz, rel=0.01)
    played, played_rate = soundfile.read(io.BytesIO(playback(sound, sound.speed)[0]))
    assert np.abs(np.fft.rfft(played)).argmax() * played_rate / len(played) == pytest.approx(
        hertz * speed, rel=0.02
    )


def test_the_server_answers_only_its_own_page(survey):
    page = review(survey.root, browser=False, wait=False)
    origin = page.url.rsplit("/", 2)[0]
    with httpx.Client(base_url=page.url, trust_env=False, verify=False) as client:
        item = client.get("api/queue", params={"label": "owl", "mode": "best", "count": 1}).json()["items"][0]
        verdict = [item | {"verdict": "yes", "chosen": "best"}]
        refused = [
            client.get(f"{origin}/"),
            client.get(f"{origin}/{'a' * 32}/api/state"),
            client.get("api/state", headers={"Host": "example.org"}),
            client.get("api/state", headers={"Origin": "http://example.org"}),
            client.post("api/verdicts", json=verdict),
            client.post("api/verdicts", json=verdict, headers={"Origin": "null"}),
        ]
        assert [response.status_code for response in refused] == [403] * 6 and page.verdicts.empty
        assert client.post("api/verdicts", json=verdict * 9000, headers={"Origin": origin}).status_code == 413
        assert client.post("api/verdicts", json=verdict, headers={"Origin": origin}).status_code == 200

        span = {"recording": item["recording"], "start": 1, "end": 1e6, "zoom": 1024}
        assert json.loads(client.get("api/sound", params=span).headers["X-About"])["end"] == 20
        assert client.get("api/sound", params=span | {"recording": item["file"]}).status_code == 400
        assert client.get("api/picture", params=span | {"start": "nan"}).status_code == 422
        assert client.get("%2e%2e/server.py").status_code == 404
        assert "default-src 'self'" in client.get("").headers["Content-Security-Policy"]
    page.stop()
    assert origin.startswith("http://127.0.0.1:") and len(page.verdicts) == 1


def test_wrong_arguments_are_refused_before_the_page_opens(survey, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot use port"):
        review(survey.root, taken.getsockname()[1], browser=False)
    with pytest.raises(InputError, match="--occasion"):
        review(survey.root, browser=False, occasion="fortnight")
    with pytest.raises(InputError, match="holds no results"):
        review(tmp_path, browser=False)


@pytest.mark.parametrize("again", [["cache", "--clear"], ["search", "--plugin=theirs.py"], None])
def test_a_folder_cannot_choose_what_the_button_runs(survey, again):
    survey.write(survey.detections(), kind="search", again=again)
    with pytest.raises(InputError, match="search"):
        search_job(Session(survey.root, Occasions()).results)


def test_a_progress_bar_shows_only_its_latest_state():
    lines = shown_lines([""], "Reading\n\x1b[?25lFolds \x1b[32m1/5\x1b[0m\nEpochs 1")
    assert shown_lines(lines, "\r\x1b[2K\x1b[1A\x1b[2KFolds 2/5") == ["Reading", "Folds 2/5"]


def test_the_command_line_does_not_import_the_server():
    script = (
        "import sys, bioacoustic.cli; sys.exit(bool({'fastapi', 'uvicorn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
