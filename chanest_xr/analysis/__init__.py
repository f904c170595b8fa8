"""A Dataset goes in and a labelled result comes out: coverage, sensitivity, predictability, checks and benchmarks."""

from chanest_xr.analysis.benchmarking import benchmark
from chanest_xr.analysis.estimating import estimate, fit
from chanest_xr.analysis.overview import Analysis, analyze
from chanest_xr.analysis.results import Results

__all__ = ["Analysis", "Results", "analyze", "benchmark", "estimate", "fit"]
