"""Fit SDV's GaussianCopula at its defaults and write as many rows: python peer_sdv.py COLON.csv OUT.csv"""

import sys

import pandas as pd
from sdv.metadata import Metadata
from sdv.single_table import GaussianCopulaSynthesizer

real = pd.read_csv(sys.argv[1])
columns = {name: {"sdtype": "numerical" if name in ("age", "surv_mm") else "categorical"} for name in real}
columns["dx"] = {"sdtype": "datetime", "datetime_format": "%Y-%m-%d"}
synthesizer = GaussianCopulaSynthesizer(Metadata.load_from_dict({"tables": {"colon": {"columns": columns}}}))
synthesizer.fit({"colon": real})
synthesizer.sample(len(real))["colon"].to_csv(sys.argv[2], index=False)
