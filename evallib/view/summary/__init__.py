"""The JSON that outside scripts depend on: recorded figures, beside rows that always stay whole."""
