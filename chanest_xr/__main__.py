"""`python -m chanest_xr` is the `chanest` command."""

from chanest_xr.cli import main

main(prog_name="chanest")
