"""The Python interface, which ``ruler_dist`` exports."""

from ruler_dist.api.functions import alternatives, estimate, generate, load_run, repair
from ruler_dist.api.run import Run
from ruler_dist.results.measurement import Measurement
from ruler_dist.results.report import Report

__all__ = [
    "Measurement",
    "Report",
    "Run",
    "alternatives",
    "estimate",
    "generate",
    "load_run",
    "repair",
]
