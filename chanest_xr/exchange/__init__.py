"""Data that leaves or enters: versioned releases, and the ChanEst authors' files."""
