"""No answer is lost or invented, and progress is kept on file://, in Chromium and in Firefox."""

import json
import os
import shutil
from contextlib import contextmanager

import pytest
from helpers import DURATION, durations
from panel_helpers import make
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import cohortsynth as cs

SHOWN = "#steps > section:not([hidden]) h2"


def find_program(name):
    path = shutil.which(name)
    if not path and not os.environ.get("CI"):
        pytest.skip(f"needs {name} on the PATH")
    assert path, f"{name} is not on the PATH"
    return path


@contextmanager
def started(name, folder):
    """With its profile and its downloads in this folder."""
    (profile := folder / "profile").mkdir(exist_ok=True)
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        arguments = ["-headless", "-profile", str(profile)]
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(folder))
        driver = webdriver.Firefox
        service = webdriver.FirefoxService(find_program("geckodriver"))
    else:
        options = webdriver.ChromeOptions()
        arguments = ["--headless", "--no-sandbox", "--disable-dev-shm-usage", f"--user-data-dir={profile}"]
        options.add_experimental_option("prefs", {"download.default_directory": str(folder)})
        driver = webdriver.Chrome
        service = webdriver.ChromeService(find_program("chromedriver"))
    for argument in arguments:
        options.add_argument(argument)
    with driver(options=options, service=service) as browser:
        browser.set_window_size(1280, 900)
        yield Reviewer(browser)


class Reviewer:
    def __init__(self, browser):
        self.browser = browser

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def type(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def go_to(self, title):
        next(o for o in self.browser.find_elements(By.TAG_NAME, "option") if o.text.startswith(title)).click()

    def choose(self, question, choice):
        self.find(f'label:has([name="{question}"][value="{choice}"])').click()

    def chosen(self):
        inputs = self.browser.find_elements(By.CSS_SELECTOR, "form :checked")
        return {one.get_attribute("name"): one.get_attribute("value") for one in inputs}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def name(request):
    return request.param


@pytest.fixture(scope="module")
def running(name, tmp_path_factory):
    with started(name, tmp_path_factory.mktemp(name)) as reviewer:
        yield reviewer


@pytest.fixture
def reviewer(running, tmp_path):
    """At the first patient of a panel of its own."""
    (page,) = make(tmp_path, cards=6, reviewers=1, seed=None)
    running.browser.get(page.as_uri())
    running.go_to("Patient 1")
    return running


def test_enter_in_a_comment_starts_a_line(reviewer):
    reviewer.find("#comment").click()
    reviewer.type("Odd.", Keys.ENTER, "22 nodes at 31 is unlikely")
    assert reviewer.find("#comment").get_property("value") == "Odd.\n22 nodes at 31 is unlikely"
    assert (reviewer.find(SHOWN).text, reviewer.chosen()) == ("Patient 1 of 6", {})


def test_a_double_click_on_next_skips_nobody(reviewer):
    ActionChains(reviewer.browser).double_click(reviewer.find("#next")).perform()
    assert (reviewer.find(SHOWN).text, reviewer.chosen()) == ("Patient 2 of 6", {})


def test_a_digit_after_a_click_answers_the_next_open_question(reviewer):
    reviewer.choose("diagnosis", "inconsistent")
    reviewer.choose("outcome", "cannot say")
    reviewer.type("11")
    assert reviewer.chosen() == {"diagnosis": "inconsistent", "treatment": "consistent", "outcome": "cannot say"}


def test_enter_on_a_choice_takes_it_and_enter_elsewhere_invents_none(reviewer):
    reviewer.find(SHOWN).click()
    reviewer.type("2", Keys.TAB, Keys.ENTER)
    answered = {"diagnosis": "inconsistent", "treatment": "consistent"}
    assert (reviewer.find(SHOWN).text, reviewer.chosen()) == ("Patient 1 of 6", answered)
    reviewer.type(Keys.ENTER)
    assert reviewer.find(SHOWN).text == "Patient 2 of 6"
    reviewer.go_to("Patient 1")
    assert reviewer.chosen() == answered


def test_progress_outlasts_the_browser_and_is_saved_to_a_file(name, tmp_path):
    page, other = make(tmp_path, cards=6, reviewers=2)
    with started(name, tmp_path) as reviewer:
        reviewer.browser.get(page.as_uri())
        reviewer.go_to("Patient 1")
        reviewer.find(SHOWN).click()
        reviewer.type("211", Keys.ENTER, "3")
    with started(name, tmp_path) as reviewer:
        reviewer.browser.get(other.as_uri())
        assert reviewer.find("#count").text.startswith("0 of")
        reviewer.browser.get(page.as_uri())
        assert (reviewer.find(SHOWN).text, reviewer.chosen()) == ("Patient 2 of 6", {"diagnosis": "cannot say"})
        assert not reviewer.find("#blocked").is_displayed()
        reviewer.find("#save").click()
        wait = WebDriverWait(reviewer.browser, 20, 0.1)
        (file,) = wait.until(lambda _: [path for path in tmp_path.glob("answers-*.json") if path.stat().st_size])
    assert json.loads(file.read_bytes())["cards"][0]["diagnosis"] == "inconsistent"
    assert "scripted reviewer 1 finished 1 of 6 cards" in cs.score_panel(tmp_path, file).summary()


def test_the_report_shows_its_decision_and_its_grades_on_the_first_screen(running, tmp_path):
    cs.assess(durations(200), durations(200, 1), tmp_path, **DURATION)
    running.browser.get((tmp_path / "release/report.html").as_uri())
    assert running.find(".verdict strong").text == "May be released"
    assert running.find("header").rect["height"] < 700
    assert (
        running.browser.execute_script(
            "const page = document.documentElement; return page.scrollWidth - page.clientWidth"
        )
        == 0
    )
