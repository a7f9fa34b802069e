"""Input past a stated limit is refused, in a process that would die if it tried to cope."""

import struct
import subprocess
import sys

import openpyxl
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these caps")

CAPPED = """
import resource, sys
import bioacoustic
from bioacoustic.training.fit import fit

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 1_500_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
for line in sys.stdin:
    recipe, *overrides = line.rstrip("\\n").split("\\t")
    try:
        fit(recipe, overrides)
    except bioacoustic.InputError as error:
        print(" ".join(str(error).split()))
"""


def test_oversized_input_is_refused_under_a_cap_on_memory_and_time(small_recipe, tmp_path):
    aliases = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    (tmp_path / "aliases.yaml").write_text(aliases, encoding="utf-8")
    (tmp_path / "nested.yaml").write_text("data: " + "[" * 90_000 + "]" * 90_000, encoding="utf-8")
    with (tmp_path / "large.yaml").open("wb") as large:
        large.truncate(4_000_000_000)
    for depth in range(30):
        (tmp_path / f"{depth}.yaml").write_text(f"extends: {depth + 1}.yaml", encoding="utf-8")
    (tmp_path / "rows.csv").write_text("file,label\n" + "a.wav,b\n" * 3_000_000, encoding="utf-8")
    wide = "file,label," + ",".join(map(str, range(19_000))) + "\n" + "a.wav,b\n" * 50_000
    (tmp_path / "wide.csv").write_text(wide, encoding="utf-8")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "file", "stray"
    book.save(tmp_path / "corner.xlsx")
    header = struct.pack(
        "<4sI4s4sIHHIIHH4sI", b"RIFF", 44, b"WAVE", b"fmt ", 16, 1, 1, 2**30, 2**31, 2, 16, b"data", 8
    )
    for label in "ab":
        (tmp_path / "rates" / label).mkdir(parents=True)
        (tmp_path / "rates" / label / "1.wav").write_bytes(header + bytes(8))
    cases = {
        "aliases.yaml": "10,000 values",
        "nested.yaml": "nested 16 deep",
        "large.yaml": "200,000 bytes",
        "0.yaml": "16 recipes deep",
        f"{small_recipe}\tdata.path=rows.csv": "rows.csv",
        f"{small_recipe}\tdata.path=wide.csv": "100,000,000 cells",
        f"{small_recipe}\tdata.path=corner.xlsx": "limit",
        f"{small_recipe}\tdata.path=rates": "1.wav",
        f"{small_recipe}\tdata.window=3000": "data.window",
        f"{small_recipe}\tdata.window=60\tfrontend.hop=1": "frontend.hop",
        f"{small_recipe}\tdata.window=60\tfrontend.n_fft=65536": "frontend.n_fft",
        f"{small_recipe}\tfrontend.bands=1000000": "frontend.bands",
    }
    command = [sys.executable, "-c", CAPPED]
    result = subprocess.run(
        command, input="\n".join(cases), cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr
    for message, cause in zip(result.stdout.splitlines(), cases.values(), strict=True):
        assert cause in message
        assert len(message) < 500
