"""Score synthetic files against a cohort, without any code of cohortsynth's. docs/benchmarks.md defines the figures.

    python benchmarks/judge.py COHORT_DIR NAME FILE...

It prints one JSON object, of the means over the files.
"""

import json
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import minimize
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import KDTree

MOST_LEVELS = 6  # a column of numbers with no more is a category
BINS = 5


class Judge:
    def __init__(self, folder, name):
        self.roles = json.loads((folder / "cohorts.json").read_text())[name]
        self.real = pd.read_csv(folder / f"{name}.train.csv")
        self.holdout = pd.read_csv(folder / f"{name}.holdout.csv")
        self.numbers = [c for c in self.real.select_dtypes("number") if self.real[c].nunique() > MOST_LEVELS]
        self.levels = {c: self.real[c].value_counts().index for c in self.real if c not in self.numbers}

    def grouped(self, table, name):
        """Codes of levels, or of the real quantile bins; -1 is missing."""
        if name in self.levels:
            return self.levels[name].get_indexer(table[name])
        cuts = self.real[name].quantile(np.arange(1, BINS) / BINS)
        return np.where(table[name].isna(), -1, np.searchsorted(cuts, table[name]))

    def total_variation(self, synthetic, names):
        tables = (pd.DataFrame({name: self.grouped(table, name) for name in names}) for table in (self.real, synthetic))
        ours, theirs = (table.value_counts(normalize=True) for table in tables)
        return ours.sub(theirs, fill_value=0).abs().sum() / 2

    def coordinates(self, table, without=()):
        """Standardised numbers, with missing ones at the mean, and an indicator of each level but the commonest."""
        numbers = [name for name in self.numbers if name not in without]
        standardised = ((table[numbers] - self.real[numbers].mean()) / self.real[numbers].std()).fillna(0)
        indicators = [
            table[name] == level for name, levels in self.levels.items() if name not in without for level in levels[1:]
        ]
        return np.column_stack([standardised, *indicators]).astype(float)

    def follow_up(self, table):
        died = table[self.roles["event"]].astype(str).isin(self.roles["event_values"])
        return table[self.roles["time"]].to_numpy(float), died.to_numpy()

    def survival(self, table, times):
        time, died = self.follow_up(table)
        return stats.ecdf(stats.CensoredData(time[died], right=time[~died])).sf.evaluate(times)

    def cox(self, table):
        """Log hazard ratios and their standard errors, with Breslow's ties and a unit normal prior."""
        time, died = self.follow_up(table)
        order = np.argsort(-time)
        x = self.coordinates(table, without=(self.roles["time"], self.roles["event"]))[order]
        time, died = time[order], died[order]
        risk_set = np.searchsorted(-time, -time[died], side="right") - 1

        def loss(beta):
            risk = np.exp(x @ beta)
            total = np.cumsum(risk)[risk_set]
            means = np.cumsum(risk[:, None] * x, axis=0)[risk_set] / total[:, None]
            return np.log(total).sum() - (x[died] @ beta).sum() + beta @ beta / 2, (means - x[died]).sum(axis=0) + beta

        beta = minimize(loss, np.zeros(x.shape[1]), jac=True, method="L-BFGS-B").x
        hessian = [(loss(beta + step)[1] - loss(beta - step)[1]) / 2e-4 for step in 1e-4 * np.eye(len(beta))]
        return beta, np.sqrt(np.diag(np.linalg.inv(hessian)))

    def detection(self, synthetic):
        both = pd.concat([self.holdout, synthetic[: len(self.holdout)]], ignore_index=True)
        x = np.column_stack([both[self.numbers], *(self.grouped(both, name) for name in self.levels)])
        is_synthetic = both.index >= len(self.holdout)
        booster = HistGradientBoostingClassifier(max_iter=60, random_state=0)
        folds = StratifiedKFold(shuffle=True, random_state=0)
        scores = cross_val_predict(booster, x, is_synthetic, cv=folds, method="predict_proba")[:, 1]
        return roc_auc_score(is_synthetic, scores)

    def membership(self, synthetic):
        targets = pd.concat([self.real, self.holdout], ignore_index=True)
        distance = KDTree(self.coordinates(synthetic)).query(self.coordinates(targets))[0][:, 0]
        return roc_auc_score(targets.index < len(self.real), -distance)

    def score(self, synthetic):
        margins = [stats.ks_2samp(self.real[c].dropna(), synthetic[c].dropna()).statistic for c in self.numbers]
        margins += [self.total_variation(synthetic, [name]) for name in self.levels]
        times = np.linspace(0, self.real[self.roles["time"]].quantile(0.9), 200)
        real_ratios, errors = self.cox(self.real)
        return {
            "marginal": np.mean(margins),
            "pairs": np.mean([self.total_variation(synthetic, pair) for pair in combinations(self.real, 2)]),
            "detection": self.detection(synthetic),
            "survival": np.abs(self.survival(self.real, times) - self.survival(synthetic, times)).max(),
            "cox": np.mean(np.abs(self.cox(synthetic)[0] - real_ratios) / errors),
            "membership": self.membership(synthetic),
        }


if __name__ == "__main__":
    folder, name, *files = sys.argv[1:]
    judge = Judge(Path(folder), name)
    print(pd.DataFrame([judge.score(pd.read_csv(file)) for file in files]).mean().to_json())
