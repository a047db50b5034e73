"""From curves to the Pareto front of whole schedules, and a choice from it. Pure functions."""
