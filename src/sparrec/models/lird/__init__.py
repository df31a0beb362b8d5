"""LIRD (Zhao et al. 2017): whole lists, learned in a simulator for the reward of the whole visit."""
