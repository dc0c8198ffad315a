"""The server's chat page, in a real browser."""

import shutil
from urllib.parse import urljoin

import frozen_vocab
import pytest
from frozen_vocab.building.build import Build
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.platforms


def test_a_question_gets_its_answer(tiny_gguf):
    Build().ensure(chat_page=True)
    with (
        frozen_vocab.serve(tiny_gguf("C"), "--grammar", 'root ::= "a certain answer"') as server,
        sync_playwright() as playwright,
    ):
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(urljoin(server.url, "/"))
        page.get_by_role("textbox").first.fill("Hello")
        page.keyboard.press("Enter")
        expect(page.get_by_text("a certain answer").first).to_be_visible(timeout=60_000)
