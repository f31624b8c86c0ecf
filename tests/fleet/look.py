"""Opens a fleet's report in Chromium, takes pictures at two widths, and prints what it found.

Usage: look.py PAGE FOLDER
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright  # type: ignore

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.set_default_timeout(120_000)
    page.goto(Path(sys.argv[1]).as_uri())
    page.click("#sessions summary")
    page.click("#incidents a")
    seen: dict[str, Any] = {
        "incidents": page.locator("#incidents li > .tag").all_inner_texts(),
        "behind": page.inner_text("#policies li:has(.tag) small"),
        "first_user": page.inner_text("#users td"),
        "story": page.inner_text("#sessions details[open] table"),
        "overflows": [],
    }
    for name, width, height in [("desktop", 1280, 1500), ("phone", 390, 2000)]:
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("scrollTo(0, 0)")
        seen["overflows"].append(page.evaluate("document.documentElement.scrollWidth > innerWidth"))
        page.screenshot(path=Path(sys.argv[2], f"{name}.png"))
        page.evaluate("document.getElementById('sessions').scrollIntoView()")
        page.screenshot(path=Path(sys.argv[2], f"{name}-story.png"))
    print(json.dumps(seen))
