"""`python -m jaxgfa`."""

from jaxgfa.cli import main

main()
