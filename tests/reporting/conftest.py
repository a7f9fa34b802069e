import html
import json
import os
import shutil
import subprocess

import pytest


@pytest.fixture
def in_browser(tmp_path):
    """Open a page in a frame of headless Chromium, and give what a script's `report(...)` says of it."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    def inspect(page, script):
        (tmp_path / "page.html").write_bytes(page.read_bytes())
        # An unfinished frame holds back the load event, and so the dump, until the script has reported.
        (tmp_path / "probe.html").write_text(
            "<meta charset=utf-8><pre id=out></pre><iframe id=hold></iframe>"
            "<script>hold.contentDocument.open();"
            "function report(value) { out.textContent = JSON.stringify(value);"
            "hold.contentDocument.close() }"
            f"async function probe(page) {{ {script} }}</script>"
            "<iframe src=page.html width=1100 height=800 onload='probe(this.contentDocument)'></iframe>",
            encoding="utf-8",
        )
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
        flags += ["--disable-background-networking", "--disable-component-update"]
        flags += ["--allow-file-access-from-files", "--dump-dom"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = [chromium, *flags, (tmp_path / "probe.html").as_uri()]
        dump = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
        return json.loads(html.unescape(dump.split('<pre id="out">')[1].split("</pre>")[0]))

    return inspect
