"""The review by a panel of medical experts: its pages, and the scoring of its answers. Private."""
