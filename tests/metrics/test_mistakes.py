from bioacoustic.metrics.mistakes import suspects, worst_mistakes


def test_suspects_are_the_clips_whose_labels_were_swapped(make_predictions):
    predictions = make_predictions(skill=8)
    predictions.targets[[0, 1]] = predictions.targets[[1, 0]]
    found = {(clip["file"], clip["label"], clip["predicted"]) for clip in suspects(predictions)}
    assert found == {("0.wav", "b", "a"), ("1.wav", "a", "b")}


def test_a_class_that_the_model_never_finds_has_no_suspects(make_predictions):
    predictions = make_predictions(skill=8)
    lost = predictions.targets[:, 2]
    predictions.scores[lost], predictions.decided[lost] = [1, 0, 0], [True, False, False]
    assert suspects(predictions) == []


def test_an_unannotated_call_is_a_suspect_unless_it_is_unscored(make_predictions):
    predictions = make_predictions("a", skill=12, multilabel=True)
    predictions.targets[[0, 2]] = False
    predictions.weights[2] = 0
    assert [(clip["file"], clip["label"]) for clip in suspects(predictions)] == [("0.wav", "")]


def test_one_confusion_does_not_crowd_out_the_other_mistakes(make_predictions):
    predictions = make_predictions(skill=50)
    lost = predictions.targets[:, 2]
    predictions.scores[lost], predictions.decided[lost] = [1, 0, 0], [True, False, False]
    predictions.scores[0], predictions.decided[0] = [0.4, 0.6, 0], [False, True, False]
    rows = worst_mistakes(predictions)
    assert len(rows) == 12
    assert rows[-1] == 0
    assert lost[rows[:-1]].all()


def test_a_call_is_listed_once_however_many_windows_hold_it(make_predictions):
    predictions = make_predictions("a", skill=50, multilabel=True)
    rows = [0, 2, 4, 6, 8]
    predictions.table.loc[rows, "file"] = ["x", "x", "x", "x", "y"]
    predictions.table.loc[rows, "start"] = [0, 0.5, 1, 2.5, 0.5]
    predictions.table["end"] = predictions.table["start"] + 2
    predictions.scores[rows, 0], predictions.decided[rows] = [0.02, 0.01, 0.03, 0.04, 0.05], False
    assert list(worst_mistakes(predictions)) == [2, 6, 8]
    assert [clip["start"] for clip in suspects(predictions)] == [0.5, 2.5, 0.5]
