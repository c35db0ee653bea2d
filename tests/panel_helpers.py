"""Panels of invented patients, and scripted reviewers who read the pages as a person would."""

import html
import json
import re
from functools import cache

import numpy as np
import polars as pl
from helpers import DATES, registry

import cohortsynth as cs

PASS = dict.fromkeys(("diagnosis", "treatment", "outcome"), "consistent")
FAIL = PASS | {"diagnosis": "inconsistent"}
UNSURE = PASS | {"treatment": "cannot say"}


def patients(rows=400, seed=0, impossible=0.0):
    """With a site and a treatment. That share of the patients are women with prostate cancer."""
    frame, rng = registry(rows, seed).drop("days"), np.random.default_rng([seed, 1])
    wrong = rng.permutation(rows) < round(impossible * rows)
    sex = np.where(wrong, "F", frame["sex"].to_numpy().astype(str))
    site = np.where(wrong | ((sex == "M") & (rng.random(rows) < 0.5)), "Prostate", "Colon")
    return frame.with_columns(sex=sex, site=site, surgery=pl.Series(rng.choice(["Yes", "No"], rows)))


@cache
def _usual():
    return cs.read(patients(), **DATES), patients(seed=1)


def make(folder, real=None, synthetic=None, roles=DATES, **options):
    if real is None:
        real, roles = _usual()[0], {}
    synthetic = _usual()[1] if synthetic is None else synthetic
    return cs.make_panel(real, synthetic, folder, **{"seed": 1, **roles, **options})


def key_of(folder):
    return json.loads((folder / "restricted/panel-key.json").read_bytes())


def sections(page, kind):
    return re.findall(rf'<section data-kind="{kind}".*?</section>', page.read_text(encoding="utf-8"), re.S)


def cards_of(page):
    """Each card's titles and texts, in the page's order."""
    facts = (re.findall(r"<dt>(.*?)</dt><dd>(.*?)</dd>", card, re.S) for card in sections(page, "cards"))
    return [{html.unescape(title): html.unescape(text) for title, text in card} for card in facts]


def careful(card):
    return FAIL if (card["sex"], card["site"]) == ("F", "Prostate") else PASS


def answer(page, judge=careful, name=None, **changes):
    """Write a scripted reviewer's file beside the page. `judge` turns a card into its answer."""
    text = page.read_text(encoding="utf-8")
    content = {
        "format": 1,
        "kind": "cohortsynth panel answers",
        **{field: re.search(rf'data-{field}="(\w+)"', text)[1] for field in ("panel", "page")},
        "scripted": True,
        "saved": "2026-01-01T12:00:00Z",
        "trends": [{"trend": "consistent"}] * len(sections(page, "trends")),
        "cards": [judge(card) for card in cards_of(page)],
    }
    path = page.with_name(name or f"{page.stem}.json")
    path.write_text(json.dumps(content | changes), encoding="utf-8")
    return path


def scored(folder, files):
    return cs.score_panel(folder, files).to_dict()["result"]


def share(result, kind="synthetic", aspect="overall"):
    return result[kind][aspect]["estimate"]["value"]
