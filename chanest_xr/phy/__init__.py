"""The physical layer: numerology, pilots, OFDM and channel models, as arrays and pure functions."""
