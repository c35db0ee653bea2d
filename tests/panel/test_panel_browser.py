"""A scripted reviewer fills in the page in a real browser."""

import json

import polars as pl
from helpers import IMAGE, SCRIPT
from panel_helpers import answer, make, patients, scored, share

import cohortsynth as cs

SHOWN = "#steps > section:not([hidden])"


def opened(context, path, events):
    page = context.new_page()
    for name in ("request", "pageerror", "console"):
        page.on(name, lambda event: events.append(getattr(event, "url", str(event))))
    page.goto(path.as_uri())
    return page


def saved(page, path, press):
    with page.expect_download() as download:
        press()
    download.value.save_as(path)
    return path


def review(page, cards):
    """From the keyboard alone: fail the women with prostate cancer, and call them synthetic."""
    for _ in range(cards):
        facts = page.locator(f"{SHOWN} dd").all_inner_texts()
        if "F" in facts and "Prostate" in facts:
            page.keyboard.type("2112c=1, 2 or 3")
            page.keyboard.press("Control+Enter")
        else:
            page.keyboard.type("1111\n")


def test_it_is_filled_in_reloaded_halfway_saved_and_scored(browser, tmp_path):
    real, made = (
        table.with_columns(pl.col("stage").replace("Distant", f"</script>{SCRIPT}")).rename({"cea": IMAGE})
        for table in (patients(), patients(10, 1, 0.2))
    )
    (path,) = make(tmp_path, real, made, real_cards=6, reviewers=1)
    trends = path.read_text(encoding="utf-8").count('<section data-kind="trends"')
    context, events = browser.new_context(viewport={"width": 1280, "height": 720}), []
    page = opened(context, path, events)
    page.keyboard.type("\n" + "2\n" * trends)
    review(page, 8)
    page.keyboard.type("1")

    page.reload()
    assert page.inner_text(f"{SHOWN} h2") == page.evaluate("document.activeElement.innerText") == "Patient 9 of 16"
    assert page.inner_text("#count") == f"{8 + trends} of {16 + trends} done"
    assert page.get_by_role("group", name="Diagnosis").get_by_role("radio", name="Consistent", exact=True).is_checked()
    assert IMAGE in page.inner_text(SHOWN) and page.locator("script, img").count() == 1
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == [1280, 720]
    halfway = saved(page, tmp_path / "halfway.json", lambda: page.click("#save"))
    assert "reviewer 1 finished 8 of 16 cards" in cs.score_panel(tmp_path, halfway).summary()

    page.close()
    page = opened(context, path, events)
    page.keyboard.press("Tab")
    review(page, 8)
    assert page.inner_text("#left") == "Everything is answered. Thank you."
    whole = saved(page, tmp_path / "whole.json", lambda: (page.keyboard.press("Tab"), page.keyboard.press("Enter")))
    result = scored(tmp_path, [halfway, whole])
    assert (share(result), result["synthetic"]["grade"], share(result, "real")) == (0.8, None, 1)
    assert result["told_apart"]["estimate"]["value"] == (1 + 0.2) / 2
    assert (result["scripted"], result["files"]) == (1, {"duplicated": 1, "complete": 1})
    assert [trend["inconsistent"] for trend in result["trends"]] == [1] * trends and trends
    assert [card["comment"] for card in json.loads(whole.read_bytes())["cards"] if "comment" in card] == [
        "=1, 2 or 3"
    ] * 2
    assert events == [path.as_uri()] * 3


def test_with_storage_blocked_it_warns_and_continues_from_a_file(browser, tmp_path):
    path, other = make(tmp_path, cards=5, reviewers=2)
    context, events = browser.new_context(viewport={"width": 360, "height": 640}), []
    context.add_init_script("Object.defineProperty(window, 'localStorage', {get() { throw new Error('denied'); }})")
    page = opened(context, path, events)
    assert "will not keep your progress" in page.get_by_role("alert").inner_text()
    page.get_by_role("button", name="Begin").click()
    page.get_by_role("radio", name="Cannot say").check()
    page.get_by_role("textbox", name="Comment").fill(SCRIPT)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    kept = saved(page, tmp_path / "kept.json", lambda: page.click("#save"))

    page.reload()
    for file, message in ((answer(other), "not saved from this page"), (kept, "Your saved answers are back")):
        assert page.inner_text("#count").startswith("0 of")
        page.set_input_files("#resume", file)
        page.get_by_text(message).wait_for()
    page.get_by_role("button", name="Back").click()
    assert page.input_value("#comment") == SCRIPT and page.get_by_role("radio", name="Cannot say").is_checked()
    assert events == [path.as_uri()] * 2
