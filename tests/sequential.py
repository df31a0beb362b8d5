"""For the tests of the next-item methods."""

from sparrec.nn.policy import next_item_log_probs


def all_log_probs(output):
    """Of every item at each of the policy's states, with no item omitted and no neighbours."""
    return next_item_log_probs(output.states @ output.table.T, None, None, output.repeats)
