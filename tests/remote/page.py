"""Uses the server's page in Chromium as a person would, and fails at whatever is wrong.

Usage: browser.py desktop|phone URL TOKEN_FILE PROJECT   At desktop width only the keyboard is used,
and on the phone only taps. With CORDON_SCREENSHOTS set to a folder, pictures are left there.
"""

import os
import shutil
import sys
from pathlib import Path

from playwright.sync_api import (  # type: ignore
    Browser,
    ConsoleMessage,
    Page,
    Request,
    expect,
    sync_playwright,
)

DEVICE, URL, TOKEN_FILE, PROJECT = sys.argv[1:]
IS_PHONE = DEVICE == "phone"
PLANTED = "<img id=planted src=x onerror=alert(1)>"
OVERFLOWS = """[document.documentElement, ...document.querySelectorAll('#scroll, dialog, nav')]
  .some((node) => node.scrollWidth > node.clientWidth)"""
KEEP_SOCKET = """window.WebSocket = class extends WebSocket {
  constructor(...given) { super(...given); window.socket = this; }
}"""
faults: list[str] = []


def open_page(browser: Browser) -> Page:
    size = {"width": 390, "height": 780} if IS_PHONE else {"width": 1280, "height": 860}
    page = browser.new_context(viewport=size, is_mobile=IS_PHONE, has_touch=IS_PHONE).new_page()
    page.set_default_timeout(120_000)

    def check_request(request: Request) -> None:
        if not request.url.startswith(URL) or token()[:16] in request.url:
            faults.append(f"a request for {request.url}")

    def check_message(message: ConsoleMessage) -> None:
        # The server proves itself in an answer of 401.
        if "status of 401" not in message.text:
            faults.append(message.text)

    page.on("request", check_request)
    page.on("console", check_message)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("dialog", lambda box: box.accept() if box.type == "confirm" else faults.append("alert"))
    page.add_init_script(KEEP_SOCKET)
    page.goto(URL)
    return page


def token(suffix: str = "") -> str:
    return Path(TOKEN_FILE + suffix).read_text().strip()


def press(page: Page, role: str, name: str, key: str = "Enter") -> None:
    target = page.get_by_role(role, name=name, exact=role != "link")
    expect(target).to_be_enabled()
    if IS_PHONE:
        target.tap()
        return
    for _ in range(40):
        if target.evaluate("(node) => node === document.activeElement"):
            page.keyboard.press(key)
            return
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard does not reach {name}")


def sign_in(page: Page, given: str) -> None:
    expect(page.get_by_label("The server's token")).to_be_focused()
    page.keyboard.type(given)
    page.keyboard.press("Enter")


def say(page: Page, text: str) -> None:
    press(page, "textbox", "Message", key="End")
    page.keyboard.type(text)
    if IS_PHONE:
        press(page, "button", "Send")
    else:
        page.keyboard.press("Enter")


def look(page: Page, name: str) -> None:
    assert not page.evaluate(OVERFLOWS), f"{name} is wider than the window"
    assert page.locator("#planted, #scroll img, #scroll a, #scroll script").count() == 0
    if folder := os.environ.get("CORDON_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{DEVICE}-{name}.png")


def converse(page: Page, viewer: Page) -> None:
    press(page, "checkbox", "In a draft", key="Space")
    press(page, "button", "New session")
    say(page, "Make the greeting friendlier, and check it")
    question = page.get_by_role("region", name="Edit greet.py?")
    expect(question.locator(".added").first).to_contain_text("Good morning")
    expect(question).to_contain_text("\\u{202e}")
    page.keyboard.press("Enter")

    # A reload keeps the token, the conversation and the open question.
    page.reload()
    expect(page.get_by_role("button", name="Allow", exact=True)).to_be_enabled()
    expect(page.locator(".prompt")).to_have_count(1)
    look(page, "question")

    sign_in(viewer, token(".view"))
    expect(viewer.get_by_text("Needs an answer")).to_be_visible()
    look(viewer, "list")
    press(viewer, "link", "Make the greeting")
    expect(viewer.get_by_role("region", name="Edit greet.py?")).to_be_visible()
    expect(viewer.locator("#session button:visible, textarea:visible")).to_have_count(0)

    press(page, "button", "Allow")
    for each in (page, viewer):
        expect(each.locator(".said").last).to_contain_text(PLANTED)
        expect(each.locator(".refusal").first).to_contain_text("Rule: ")
        expect(each.locator(".question")).to_have_count(0)
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()
    page.emulate_media(color_scheme="dark")
    look(page, "conversation")
    page.emulate_media(color_scheme="light")


def choose_and_stop(page: Page) -> None:
    # The connection is cut as the prompt goes out.
    page.evaluate("void (socket.send = () => socket.close())")
    say(page, "Now the long test")
    press(page, "radio", "Quick Only the unit tests", key="Space")
    expect(page.locator(".prompt")).to_have_count(2)
    look(page, "choice")
    press(page, "button", "Answer")
    expect(page.locator(".call pre").last).to_contain_text("running 4711")
    press(page, "button", "Stop")
    expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def apply_draft(page: Page) -> None:
    press(page, "button", "Changes")
    expect(page.locator("dialog .added").first).to_contain_text("Good morning")
    assert "Good morning" not in (Path(PROJECT) / "greet.py").read_text()
    look(page, "draft")
    press(page, "button", "Apply to the checkout")
    expect(page.get_by_text("was applied")).to_be_visible()
    assert "Good morning" in (Path(PROJECT) / "greet.py").read_text()
    expect(page.locator("dialog")).to_be_hidden()


def main() -> None:
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        viewer, page = open_page(browser), open_page(browser)
        try:
            sign_in(page, "not-the-token-of-this-server")
            expect(page.get_by_text("does not know that token")).to_be_visible()
            look(page, "login")
            sign_in(page, token())
            converse(page, viewer)
            choose_and_stop(page)
            apply_draft(page)
            assert not faults
            press(page, "button", "End")
            expect(viewer.get_by_text("This session has ended.")).to_be_visible()
        except Exception:
            print(faults, page.inner_text("body"), file=sys.stderr)
            raise


main()
