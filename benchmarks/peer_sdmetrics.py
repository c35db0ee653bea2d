"""SDMetrics' two distance-to-closest-record metrics on 2,000 rows of each table:

python peer_sdmetrics.py COLON.csv SYNTHETIC.csv HOLDOUT.csv
"""

import sys

import pandas as pd
from sdmetrics.single_table import DCRBaselineProtection, DCROverfittingProtection

real, synthetic, holdout = ({"colon": pd.read_csv(path, nrows=2000)} for path in sys.argv[1:4])
columns = {name: {"sdtype": "numerical" if name in ("age", "surv_mm") else "categorical"} for name in real["colon"]}
columns["dx"] = {"sdtype": "datetime", "datetime_format": "%Y-%m-%d"}
metadata = {"tables": {"colon": {"columns": columns}}}
print(DCRBaselineProtection.compute(real, synthetic, metadata, "colon"))
print(DCROverfittingProtection.compute(real, synthetic, holdout["colon"], metadata, "colon"))
