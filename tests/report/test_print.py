"""The pages on A4."""

import io

import polars as pl
import pytest
from helpers import DURATION, durations
from pypdf import PdfReader

import cohortsynth as cs
from cohortsynth.report.papers import render_papers

LONG = "Carcinoembryonic antigen in serum before any treatment"
# For each text of a figure: whether it lies within the page, and is clear of the others.
_TEXTS_ARE_CLEAR = """() => [...document.querySelectorAll("svg")].flatMap((svg) => {
  const boxes = [...svg.querySelectorAll("text")].map((text) => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => a.left < b.right - 1 && b.left < a.right - 1 && a.top < b.bottom - 3 && b.top < a.bottom - 3;
  const isOutside = (box) => box.left < -2 || box.right > 690;
  const isBad = (box) => isOutside(box) || boxes.some(([, other]) => other !== box && meet(box, other));
  return boxes.filter(([, box]) => isBad(box)).map(([text]) => text);
})"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    real = durations(500).with_columns(
        pl.col("stage").replace("Distant", "Distant metastases at the time of diagnosis")
    )
    spec = {"columns": {"cea": {"label": LONG}}}
    return cs.run(real, tmp_path_factory.mktemp("run"), spec=spec, **DURATION, seed=1).assessment._result


def printed(browser, content):
    page = browser.new_page(viewport={"width": 688, "height": 1000})
    page.emulate_media(media="print")
    page.set_content(content.decode())
    return page, PdfReader(io.BytesIO(page.pdf(prefer_css_page_size=True))).pages


def smallest_type(sheets):
    sizes = []

    def visit(text, matrix, text_matrix, _font, size):
        scale = abs(complex(*matrix[:2]) * complex(*text_matrix[:2]))
        sizes.extend([size * scale] if text.strip() else [])

    for sheet in sheets:
        sheet.extract_text(visitor_text=visit)
    return min(sizes)


def test_the_report_prints_at_9_pt_with_whole_labels_and_one_pair_of_curves_to_a_figure(browser, result):
    page, sheets = printed(browser, render_papers(result)["report.html"])
    assert smallest_type(sheets) == pytest.approx(9, abs=0.05)
    assert page.evaluate("document.documentElement.scrollWidth") == 688 and page.evaluate(_TEXTS_ARE_CLEAR) == []
    assert not [text for text in page.locator("svg text").all_text_contents() if "…" in text]
    for figure in page.locator(".plot svg").all():
        assert (figure.locator("polyline").count(), figure.locator("polyline.dashed").count()) == (2, 1)
    assert "0.5" in page.inner_text(".checks") and "\n(" in page.inner_text(".checks tbody td.figure")
    links = page.locator("nav a").all()
    assert [page.inner_text(link.get_attribute("href")) for link in links] == page.locator("h2").all_inner_texts()


def test_the_decision_is_one_page_however_much_there_is_to_say(browser, result):
    words = "Widespread metastases " * 40
    limits = result.policy.limits._replace(**dict.fromkeys(dict(result.policy.limits), 0.123))
    crowded = result._replace(
        source=words[:200],
        generator=words,
        headlines=(words,) * 5,
        inputs=(
            result.inputs[0],
            *(result.inputs[1]._replace(name=f"synthetic.{n}.parquet", rows=999) for n in range(50)),
        ),
        policy=result.policy._replace(name=words[:120], limits=limits),
        findings=tuple(
            f._replace(value=None) if f.measure[:8] in ("members_", "linkabil") else f for f in result.findings
        ),
    )
    for decided in (result, crowded):
        _, sheets = printed(browser, render_papers(decided)["decision.html"])
        assert len(sheets) == 1 and smallest_type(sheets) == pytest.approx(9, abs=0.05)
        assert [round(float(side) * 25.4 / 72) for side in sheets[0].mediabox[2:]] == [210, 297]
