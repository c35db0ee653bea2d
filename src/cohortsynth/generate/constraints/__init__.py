"""How a generator obeys rules: by construction where it can, and by a counted redraw where it cannot."""
