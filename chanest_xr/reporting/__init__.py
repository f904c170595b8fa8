"""Figures, tables and pages, made from the results of `chanest_xr.analysis`."""
