from chanest_xr.phy.patterns import CombPilots

__all__ = ["CombPilots"]
