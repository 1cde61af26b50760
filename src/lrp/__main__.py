"""`python -m lrp` is the `lrp` command."""

from lrp.cli import main

if __name__ == "__main__":
    main()
