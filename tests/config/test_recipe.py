import pytest

from bioacoustic import InputError, fit, load_recipe, recipes
from bioacoustic.config.recipe import shipped_recipes


def written(folder, text, name="mine.yaml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_loads_and_its_resolved_form_loads_the_same(name, tmp_path):
    recipe = load_recipe(name)
    assert load_recipe(written(tmp_path, recipe.to_yaml())) == recipe


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("train.epoch=3", ["train.epoch:", "Did you mean 'epochs'"]),
        ("trian.epochs=3", ["trian:", "Did you mean 'train'"]),
        ("head.unit=3", ["head.unit:", "Did you mean 'units'"]),
        ("head.name=lsmt", ["head.name:", "Did you mean 'lstm'"]),
        ("train.loss.name=focl", ["train.loss.name:", "Did you mean 'focal'"]),
        ("train.loss.smothing=0.1", ["train.loss.smothing:", "Did you mean 'smoothing'"]),
        ("augment=[{name: eq, bd: 3}]", ["augment.0.bd:", "no such setting"]),
        ("head.units=many", ["head.units:", "integer", "'many'"]),
        ("train.schedule=fast", ["train.schedule.name:", "cosine"]),
        ("train.learning_rate=.nan", ["train.learning_rate:"]),
        ("data.channel=left", ["data.channel:", "integer", "'mean'"]),
        ("frontend.n_fft=100000000", ["frontend.n_fft:", "65536"]),
        ("encoder.model=resnet19", ["encoder.model:", "Did you mean 'resnet1"]),
        ("encoder.weights=absent.safetensors", ["encoder.weights:", "absent.safetensors"]),
        ("frontend.name=waveform", ["encoder.name:", "takes a spectrogram"]),
        ("seed.x=1", ["seed"]),
        ("data.path=", ["data.path:", "is empty"]),
        ("my clips", ["KEY=VALUE", "Put quotes", 'data.path="my clips"']),
        ("epochs=3", ["Did you mean 'train.epochs'"]),
    ],
)
def test_a_bad_setting_is_refused_before_the_data_are_looked_for(override, words):
    with pytest.raises(InputError) as refusal:
        fit("crnn", ["data.path=no/such/place", override])
    assert all(word in str(refusal.value) for word in words), refusal.value


def test_an_error_inside_a_branch_has_its_whole_path():
    with pytest.raises(InputError, match=r"^encoder\.branches\.lstm\.head\.unit: .*'units'"):
        load_recipe("parallel_resnet_lstm", ["encoder.branches.lstm.head.unit=4"])


def test_a_child_overrides_its_parent_and_paths_follow_their_own_file(tmp_path):
    (tmp_path / "base").mkdir()
    written(
        tmp_path / "base",
        "extends: crnn\ndata: {path: clips}\nhead: {units: 7}\ntrain: {learning_rate: 1e-4}",
    )
    recipe = load_recipe(written(tmp_path, "extends: base/mine.yaml\ntrain: {epochs: 3}\nclassifier: ridge"))
    assert (recipe.head["units"], recipe.train.epochs, recipe.train.learning_rate) == (7, 3, 1e-4)
    assert "dropout" not in recipe.classifier
    assert recipe.data.path == str((tmp_path / "base" / "clips").resolve())


def test_switching_a_component_keeps_the_arguments_that_it_shares():
    before = load_recipe("resnet_bilstm").head
    assert load_recipe("resnet_bilstm", ["head.units=9", "head.name=gru"]).head == before | {
        "name": "gru",
        "units": 9,
    }
    assert load_recipe("resnet", ["encoder.name=vit"]).encoder["model"].startswith("vit")
    assert load_recipe("crnn", {"head.name": "pool"}).head == {"name": "pool", "statistics": ["mean", "max"]}


def test_the_default_loss_takes_arguments_without_being_named():
    assert load_recipe("fast", ["train.loss.smoothing=0.2"]).train.loss == {
        "name": "cross_entropy",
        "smoothing": 0.2,
    }


def test_patterns_and_column_names_are_taken_as_typed():
    data = load_recipe("fast", [r"data.label_pattern=[A-Z]+_(\w+): #", "data.group=007", "data.fold=no"]).data
    assert (data.label_pattern, data.group, data.fold) == (r"[A-Z]+_(\w+): #", "007", "no")


def test_a_reference_takes_another_value_but_never_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    assert load_recipe("fast", ["seed=4", "split.seed=${seed}"]).split.seed == 4
    with pytest.raises(InputError, match=r"^wandb\.project") as refusal:
        load_recipe(written(tmp_path, "extends: fast\nwandb: {project: '${oc.env:SECRET}'}"))
    assert "hunter2" not in str(refusal.value)


def test_a_runs_recipe_does_not_pass_on_the_wish_to_upload(tmp_path):
    stored = load_recipe("fast", ["wandb.project=p", "wandb.upload_audio=true"]).to_yaml()
    assert not load_recipe(written(tmp_path, stored)).wandb.upload_audio


def test_yaml_cannot_name_python(tmp_path):
    marker = tmp_path / "ran"
    with pytest.raises(InputError, match="not valid YAML"):
        load_recipe(written(tmp_path, f"seed: !!python/object/apply:os.mkdir ['{marker}']"))
    assert not marker.exists()


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ALIASES, "10,000 values"),
        ("a: &a [*a]", "10,000 values"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested 16 deep"),
        ("#" * 300_000, "at most 200,000 bytes"),
        ("extends: mine.yaml", "circle"),
        ("extends: absent", "neither a recipe file"),
        ("- a\n- b", "not a list"),
        ("seed: 1\nseed: 2", "line 2"),
        ("head:\n\tname: gru", "line 2"),
        ("head:\n  name:\xa0gru", "line 2.*no-break"),
        ("", "is empty"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_by_name(text, cause, tmp_path):
    with pytest.raises(InputError, match=rf"mine\.yaml.*{cause}"):
        load_recipe(written(tmp_path, text))


def test_a_copied_recipe_is_the_same_and_replaces_nothing(tmp_path):
    copy = recipes("resnet_gru", tmp_path).copied_to
    assert load_recipe(copy) == load_recipe("papers/cetacean/resnet_gru")
    with pytest.raises(InputError, match="exists already"):
        recipes("fast", copy)


def test_a_folder_named_by_a_number_is_beside_its_recipe_too(tmp_path):
    recipe = load_recipe(written(tmp_path, "extends: fast\ndata: {path: 2021}"))
    assert recipe.data.path == str((tmp_path / "2021").resolve())


def test_a_missing_space_after_a_colon_is_named(tmp_path):
    with pytest.raises(InputError, match=r"^data: .*a space after the colon.*'path:clips'"):
        load_recipe(written(tmp_path, "extends: fast\ndata:\n  path:clips"))


def test_the_list_of_recipes_heads_both_columns(capsys):
    recipes().show()
    assert capsys.readouterr().out.split()[:2] == ["recipe", "description"]


@pytest.mark.parametrize(
    "overrides",
    [
        ["data.path=clips", "data={'window': 2}", "data={hop: 1}"],
        ["data={'window': 2, 'hop': 1}", "data.path=clips", "data={}"],
        {"data.path": "clips", "data": {"window": 2, "hop": 1}},
    ],
)
def test_a_mapping_is_merged_into_its_section(overrides):
    assert load_recipe("fast", overrides) == load_recipe(
        "fast", ["data.path=clips", "data.window=2", "data.hop=1"]
    )


def test_a_mapping_merges_at_any_depth_as_extends_does(tmp_path):
    for parent, section, mapping in [
        ("parallel_resnet_lstm", "encoder", "{branches: {lstm: {head: {units: 9}}}}"),
        ("parallel_resnet_lstm", "encoder", "{branches: {lstm: {head: {name: pool}}}}"),
        ("parallel_resnet_lstm", "encoder", "{name: parallel, branches: {lstm: null}}"),
        ("resnet_bigru", "head", "{name: lstm}"),
        ("resnet_bigru", "head", "{name: gru, units: 9}"),
        ("fast", "train", "{loss: {name: focal}, epochs: 2}"),
    ]:
        child = written(tmp_path, f"extends: {parent}\n{section}: {mapping}")
        assert load_recipe(parent, [f"{section}={mapping}"]) == load_recipe(child) != load_recipe(parent)
    assert load_recipe("fast", ["head.units=9", "head={name: gru}"]).head["units"] == 9


def test_labels_are_set_as_a_whole_and_may_be_called_none(tmp_path):
    recipe = written(tmp_path, "extends: fast\ndata: {labels: {a: b}}")
    data = load_recipe(
        recipe, ["data.labels={None: x, sp.1: None, name: y}", "data.other_labels='None'"]
    ).data
    assert (data.labels, data.other_labels) == ({"None": "x", "sp.1": "None", "name": "y"}, "None")
    assert load_recipe(recipe, ["data.labels={}"]).data.labels == {}


def test_values_are_read_as_a_wandb_agent_writes_them():
    trial = {
        "data": {"group": None, "other_labels": "None", "group_pattern": r"(\d+)'\"", "multilabel": True},
        "data.label": None,
        "train.patience": None,
        "train": {"learning_rate": 1e-05, "cache": False},
        "augment": [{"name": "eq"}],
        "encoder": {"bands": None},
    }
    recipe = load_recipe("crnn", [f"{key}={value}" for key, value in trial.items()])
    assert recipe == load_recipe("crnn", trial)
    assert (recipe.data.label, recipe.train.patience, recipe.data.group_pattern) == (None, None, r"(\d+)'\"")
    assert load_recipe("crnn", ["train={patience: None}"]).train.patience is None
