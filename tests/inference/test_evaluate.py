from dataclasses import replace

import pandas as pd
import pytest

from bioacoustic import evaluate, fit, load_model

pytestmark = pytest.mark.usefixtures("no_report")


def test_new_data_may_keep_their_labels_elsewhere_than_the_training_data(small_recipe, tones, tmp_path):
    model = load_model(fit(small_recipe, out=tmp_path / "run").folder)
    files = sorted(tones.rglob("*.wav"))
    table = pd.DataFrame({"file": files, "kind": [file.parent.name for file in files]})
    table.to_csv(tmp_path / "new.csv", index=False)

    def fitted_with(**settings):
        return replace(model, data=model.data.model_copy(update=settings))

    for fitted, data, overrides in [
        (fitted_with(label="kind"), tmp_path / "new.csv", []),
        (fitted_with(label="kind"), tones, []),
        (fitted_with(label_pattern="^(.+)_"), tmp_path / "new.csv", ["data.label=kind"]),
        (fitted_with(label_pattern="^(.+)_"), tones, ["data.label_level=1"]),
    ]:
        assert evaluate(fitted, data, overrides).metrics["accuracy"] == 1
