"""Settings for Hypothesis. With FUZZ=20 in the environment, each test tries 20 times as many examples, and new ones."""

import os

from hypothesis import HealthCheck, Phase, settings

TIMES = int(os.environ.get("FUZZ", "0"))


def examples(count):
    return settings(
        max_examples=count * max(1, TIMES),
        derandomize=not TIMES,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=set(Phase) - {Phase.explain},  # which takes minutes after a failure
    )
