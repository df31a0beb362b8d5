"""`auto`: tries the models that suit a log, and keeps the best, or a blend of the best."""
