import numpy as np
import pandas as pd
import pytest

from bioacoustic.data.readers.annotations import annotation_format, read_annotations
from bioacoustic.errors import InputError

RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **columns):
        (tmp_path / "a.txt").write_bytes(text.encode(encoding))
        return read_annotations(tmp_path / "a.txt", columns)

    return read


def test_real_annotation_files_read_as_expected(shared_data):
    expected = pd.read_csv(shared_data / "inputs" / "annotations_expected.csv")
    assert len(expected) >= 13
    for row in expected.itertuples():
        events = read_annotations(shared_data / "inputs" / "annotations" / row.file)
        assert len(events) == row.events, row.file
        if row.events:
            first = events[["start", "end"]].iloc[0].tolist()
            assert first == pytest.approx([row.first_start_s, row.first_end_s], abs=1e-3), row.file


def test_a_waveform_and_spectrogram_pair_is_one_event_with_the_spectrogram_band(read):
    events = read(
        f"{RAVEN}\tSpecies\n1\tWaveform 1\t1\t1\t2\t0\t24000\towl\n1\tSpectrogram 1\t1\t1\t2\t300\t900\towl\n"
    )
    assert events[["start", "end", "low_hz", "high_hz", "label"]].values.tolist() == [[1, 2, 300, 900, "owl"]]


def test_times_in_a_multi_file_table_are_within_each_recording(read):
    events = read(
        f"{RAVEN}\tBegin File\tFile Offset (s)\n"
        "1\tSpectrogram 1\t1\t1.23456\t2\t1\t9\ta.wav\t1.2346\n2\tSpectrogram 1\t1\t65\t67\t1\t9\tb.wav\t5\n"
    )
    assert events[["recording", "start", "end"]].values.tolist() == [["a.wav", 1.23456, 2], ["b.wav", 5, 7]]


def test_a_column_of_the_users_own_is_offered_but_not_guessed(read):
    header = f"{RAVEN}\tPeak Power (dB)\tTime 5% Rel.\tPFC Num Inf Pts\tvariant\tquality"
    text = f"{header}\n1\tSpectrogram 1\t1\t1\t2\t3\t4\t80\t0.1\t7\tB\tgood\n"
    assert read(text)["label"].tolist() == [""]
    assert read(text).attrs["notes"][0].endswith("data.label: variant, quality.")
    assert read(text, label="Quality")["label"].tolist() == ["good"]
    with pytest.raises(InputError, match="Did you mean 'quality'"):
        read(text, label="qualty")


def test_decimal_commas_in_the_times_settle_those_in_the_frequencies(read):
    events = read(f"{RAVEN}\n1\tSpectrogram 1\t1\t23,376475542\t27,1829\t495,300\t3402,700\n")
    assert events[["start", "low_hz", "high_hz"]].values.tolist() == [[23.376475542, 495.3, 3402.7]]
    with pytest.raises(InputError, match="decimals or thousands"):
        read(f"{RAVEN}\n1\tSpectrogram 1\t1\t23.376475542\t27.1829\t1,300\t3,402\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_audacity_points_frequency_lines_and_decimal_commas(read, encoding):
    events = read(
        "1,500000\t1,500000\tchouette é\r\n\\\t440,0\t440,0\r\n2,0\t3,25\r\n\\\t100,5\t900,0\r\n", encoding
    )
    assert events[["start", "end", "label"]].values.tolist() == [[1.5, 1.5, "chouette é"], [2, 3.25, ""]]
    np.testing.assert_array_equal(events[["low_hz", "high_hz"]], [[np.nan, np.nan], [100.5, 900]])


@pytest.mark.parametrize("text", ["", RAVEN + "\n", "file,start,end,label\n"])
def test_files_with_no_events(read, text):
    assert read(text).empty


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\ta\n5\t4\tb\n", "line 2: the event ends before it starts"),
        ("1\t2\ta\nsome words\n", "line 2: Audacity labels are"),
        ("file,start,end\na.wav,-1,2\n", "line 2: the event starts before 0"),
        ("file,start,end\na.wav,1,\n", "line 2: give both"),
        ("IN FILE,OFFSET,DURATION,MANUAL ID\na.wav,,2,owl\n", "line 2: give both"),
        ("file,start,end\na.wav,1,2\n,3,4\n", "line 3: 'file' is empty"),
        ("file,start,end\na.wav,soon,2\n", "line 2: start is 'soon'"),
        ("file,label\na.wav,owl\n", "data.task=classify"),
        (
            f"{RAVEN}\tBegin File\n1\tS\t1\t1\t2\t3\t4\ta.wav\n2\tS\t1\t61\t62\t3\t4\tb.wav\n",
            "Add File Offset",
        ),
        (f"{RAVEN}\tFile Offset (s)\n1\tS\t1\t61\t62\t3\t4\t1\n", "Add Begin File"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "expected"), [("0.5\t1\ta\n", "audacity"), (RAVEN, "raven"), ("file,start,end\n", "table")]
)
def test_the_format_comes_from_the_content(tmp_path, text, expected):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    assert annotation_format(tmp_path / "a.csv") == expected


def test_an_empty_label_column_gives_way_to_a_filled_one(read):
    assert read("start,end,Label,Species\n1,2,,owl\n")["label"].tolist() == ["owl"]


def test_quotes_in_a_raven_table_are_text_unless_a_spreadsheet_added_them(read):
    cells = ['"whup" call', '"', '"', '"a ""whup"", faint"']
    rows = "".join(f"{n}\tSpectrogram 1\t1\t{n}\t9\t3\t4\t{cell}\n" for n, cell in enumerate(cells))
    assert read(f"{RAVEN}\tLabel\n{rows}")["label"].tolist() == ['"whup" call', '"', '"', 'a "whup", faint']


WARBLER = ["sound.files", "channel", "selec", "start", "end", "bottom.freq", "top.freq"]


@pytest.mark.parametrize(("separator", "corner"), [(",", '"",'), ("\t", ""), (" ", "")])
def test_warbler_tables_as_r_writes_them(read, separator, corner):
    header = corner + separator.join(f'"{name}"' for name in WARBLER)
    rows = ['"1"~"a b.wav"~1~1~1.5~2~2.25~8.5', '"2"~"c.wav"~2~2~3~4~NA~NA']
    events = read("\n".join([header, *rows]).replace("~", separator))
    assert events[["recording", "channel", "start", "end", "label"]].values.tolist() == [
        ["a b.wav", 1, 1.5, 2, ""],
        ["c.wav", 2, 3, 4, ""],
    ]
    np.testing.assert_array_equal(events[["low_hz", "high_hz"]], [[2250, 8500], [np.nan, np.nan]])


def test_hertz_under_warblers_column_names_stay_hertz(read):
    assert read(",".join(WARBLER) + "\na.wav,1,1,1,2,300,2400\n")["high_hz"].tolist() == [2400]


def test_na_is_empty_only_where_the_times_are_na(read):
    events = read("file,start,end,label\na.wav,1,2,NA\nb.wav,NA,NA,NA\nNA,NA,NA,NA\n")
    assert events[["recording", "label"]].values.tolist() == [["a.wav", "NA"], ["b.wav", ""]]


def test_kaleidoscope_tables(read):
    events = read(
        "INDIR,FOLDER,IN FILE,CHANNEL,OFFSET,DURATION,AUTO ID*,Fmin,Fmax,FILES,MANUAL ID\n"
        "D:\\bats,north,a.wav,0,1,0.5,PIPPIP,44,60,1,PIPPYG\n"
        "D:\\bats,,b.wav,1,2,3,PIPPIP,44,60,1,Noise\n"
        "D:\\bats,,b.wav,0,7,1,PIPPIP,44,60,1,\n"
    )
    assert events[["recording", "channel", "start", "end", "label", "checked"]].values.tolist() == [
        ["D:\\bats/north/a.wav", 1, 1, 1.5, "PIPPYG", True],
        ["D:\\bats/b.wav", 2, 2, 5, "background", True],
        ["D:\\bats/b.wav", 1, 7, 8, "ignore", False],
    ]
    assert events["high_hz"].isna().all()


@pytest.mark.parametrize(
    "text",
    [
        '"start,end,label"\n"1,2,""owl, tawny"""\n',
        'start,end,label\n"1,2,""owl, tawny"""\n',
        f'"{RAVEN}\tLabel"\r\n"1\tSpectrogram 1\t1\t1\t2\t3\t4\towl, tawny"\r\n',
        '"1\t2\towl, tawny"\n',
    ],
)
def test_rows_that_a_spreadsheet_quoted_whole(read, text):
    assert read(text)[["start", "end", "label"]].values.tolist() == [[1, 2, "owl, tawny"]]
