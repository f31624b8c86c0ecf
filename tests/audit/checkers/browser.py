"""Opens a report in Chromium, and prints what a reader finds there.

Usage: browser.py PAGE [TEXT,DECISION,TYPE]...   Each further argument is tried as a filter.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from playwright.sync_api import sync_playwright  # type: ignore

# The lowest WCAG contrast ratio between any text and the ground behind it.
CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const ground = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? ground(node.parentElement) : colour;
  };
  const ratios = [...document.body.querySelectorAll("*")].slice(0, 2000)
    .filter((node) => node.innerText && node.checkVisibility())
    .map((node) => light(getComputedStyle(node).color) / light(ground(node)));
  return {
    contrast: Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))),
    ground: light(ground(document.body)),
  };
}"""
OVERFLOWS = "document.documentElement.scrollWidth > innerWidth"
TAGS = "[...new Set([...document.querySelectorAll('*')].map((node) => node.localName))]"

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    seen: dict[str, Any] = {"requests": [], "errors": [], "filtered": []}
    page.on("request", lambda request: seen["requests"].append(request.url))
    page.on("pageerror", lambda error: seen["errors"].append(str(error)))
    page.on("console", lambda message: seen["errors"].append(message.text))
    page.goto(Path(sys.argv[1]).as_uri())
    seen["title"], seen["tags"] = page.title(), page.evaluate(TAGS)
    seen["planted"] = page.locator("#planted").count()
    seen["bars"] = page.locator("#timeline g title").all_text_contents()
    page.evaluate("document.querySelectorAll('details').forEach((box) => { box.open = true; })")
    for part in ("totals", "paths", "hosts", "rules", "scrubs", "approvals", "sessions"):
        seen[part] = " ".join(page.inner_text(f"#{part}").split())
    page.emulate_media(color_scheme="light")
    seen["light"] = page.evaluate(CONTRAST)
    page.emulate_media(color_scheme="dark")
    seen["dark"] = page.evaluate(CONTRAST)
    for text, decision, kind in (argument.split(",") for argument in sys.argv[2:]):
        page.fill("#text", text)
        page.select_option("#decision", decision)
        page.select_option("#type", kind)
        seen["filtered"].append(page.locator("#sessions tbody tr:visible").count())
    page.set_viewport_size({"width": 390, "height": 800})
    seen["overflows"] = page.evaluate(OVERFLOWS)
    print(json.dumps(seen))
