"""The pages of an audit and of a comparison."""

from base64 import b64encode
from collections.abc import Mapping
from importlib.metadata import version

from cohortsynth.auditing.comparison import DESCRIPTIONS, Study, title_of
from cohortsynth.auditing.result import AuditResult
from cohortsynth.evaluate.exposure import describe_gain
from cohortsynth.report.labelling import label_loss
from cohortsynth.report.page import fill_template

_CAPTIONS = {
    "trade-off": (
        "The trade-off",
        "Each point is a model's median, with its quartiles. Lower left is better, and the line joins the frontier: "
        "the models that no other beats on both counts. The filled point has the best medians.",
    ),
    "utility": ("Utility", "Each box is a model's data sets. Lower is closer to the real patients."),
    "privacy-loss": ("Privacy loss", "The loss of the most exposed patient in each data set."),
}


def render_audit(result: AuditResult) -> str:
    gains = result.shown_gains
    return fill_template(
        "report/audit.html",
        result=result._replace(loss=label_loss(result.loss, result.codebook.labeller())),
        gains=gains,
        gain_limit=result.gain_limit,
        worst_gain=" ".join(describe_gain(gains, result.policy)),
    )


def render_comparison(study: Study, files: Mapping[str, bytes]) -> str:
    """`files` are the figures, by file name."""
    drawn = [name for name in _CAPTIONS if f"{name}.svg" in files]
    pictures = [(*_CAPTIONS[name], b64encode(files[f"{name}.svg"]).decode()) for name in drawn]
    return fill_template(
        "report/comparison.html",
        study=study,
        descriptions=DESCRIPTIONS,
        pictures=pictures,
        title_of=title_of,
        version=version("cohortsynth"),
    )
