"""The LDPC code of NR's shared channels (TS 38.212)."""
