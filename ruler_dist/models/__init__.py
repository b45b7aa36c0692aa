"""The kinds of model, each behind the one interface in ``base.py``."""
