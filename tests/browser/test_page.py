"""The server's page, in Chromium."""

import json
import shutil
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.ui import Select, WebDriverWait
from server import PATIENCE, serving
from tiny import chat, command, write_model

MARKUP = "<img src=x onerror=\"document.title='hit'\"><script>document.title='hit'</script>"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    model = write_model("llama", folder / "<b>base")
    Path(folder / "rows.jsonl").write_text(json.dumps({"prompt": "Hi", "completion": "Hello"}))
    words = [
        f"data={folder / 'rows.jsonl'}",
        "data.cache_dir=null",
        "optimizer.learning_rate=3e-2",
        "training.num_epochs=5",
    ]
    command("sft", f"model='{model}'", f"output_dir={folder / 'run'}", *words)
    return folder / "run"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for option in ("--headless", "--no-sandbox", "--disable-background-networking"):
        options.add_argument(option)
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def texts(browser, selector):
    return [one.get_property("textContent") for one in browser.find_elements(By.CSS_SELECTOR, selector)]


def wait(browser, condition):
    WebDriverWait(browser, PATIENCE, 0.02).until(lambda _: condition())


def say(browser, text):
    wait(browser, lambda: texts(browser, "option"))
    before = len(texts(browser, ".answer"))
    browser.find_element(By.ID, "message").send_keys(text, Keys.ENTER)
    wait(browser, lambda: len(texts(browser, ".answer")) > before and texts(browser, "#send") == ["Send"])


def test_two_models_answer_side_by_side_and_each_keeps_its_history(browser, run):
    with serving(f"run={run}", "generation.max_generation_steps=8") as server:
        browser.get(server.url)
        say(browser, "Hi")
        say(browser, "More")
        chosen = [
            Select(one).first_selected_option.text for one in browser.find_elements(By.TAG_NAME, "select")
        ]
        assert chosen == ["<b>base", "tuned"]
        shown = texts(browser, ".answer")
        for model, (first, second) in zip(chosen, [shown[:2], shown[2:]], strict=True):
            asked = server.client.chat.completions.create(
                model=model, messages=[*chat("Hi", first), *chat("More")]
            )
            assert second == asked.choices[0].message.content
        assert shown[:2] != shown[2:]
        assert not browser.get_log("browser")  # nothing was blocked, or missing
        browser.find_element(By.ID, "clear").click()
        assert not texts(browser, ".log p")


def test_text_stays_text(browser, run, tmp_path):
    (tmp_path / "choices.txt").write_text(MARKUP)
    with serving(f"run={run}", f"generation.choices={tmp_path / 'choices.txt'}") as server:
        browser.get(server.url)
        say(browser, MARKUP)
        assert texts(browser, ".user") == texts(browser, ".answer") == [MARKUP] * 2
        assert texts(browser, ".facts") == ["Probability 100.0%"] * 2
        assert (browser.title, texts(browser, "main img, main script, main b")) == ("Burnish", [])


def test_it_asks_for_the_key_and_shows_refusals(browser, run):
    with serving(f"run={run}", "serve.context_length=40", key="s3cret") as server:
        browser.get(server.url)
        wait(browser, lambda: browser.find_element(By.ID, "key").is_displayed())
        browser.find_element(By.ID, "key").send_keys("s3cret", Keys.TAB)
        say(browser, "word " * 40)
        assert all("the context is 40" in text for text in texts(browser, ".log .error"))
        assert len(texts(browser, ".log .error")) == 2


def test_a_page_of_another_origin_gets_no_answer(browser, run):
    with serving(f"run={run}") as other, serving(f"run={run}") as server:
        browser.get(f"{other.url}/health")
        body = json.dumps({"messages": chat("Hi")})
        browser.execute_async_script(
            "const [url, body, done] = arguments;"
            "fetch(url, {method: 'POST', mode: 'no-cors', body}).finally(done)",
            f"{server.url}/v1/chat/completions",
            body,
        )
        assert 'requests_total{status="403"} 1' in server.request("/metrics")[1]
        assert server.metric("completion_tokens_total") == 0
