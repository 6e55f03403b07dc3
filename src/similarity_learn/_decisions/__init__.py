"""From similarities to probabilities, thresholds and groups. Nothing here knows a learner."""
