"""The local privacy loss: how much a release says about each patient's secret. Private."""
