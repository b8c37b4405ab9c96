"""Plans the calls to models and makes them, within a budget, and never the same one twice."""
