"""`auto`: tries the models that suit a log, and re-ranks the candidates of the best."""
