"""`python -m gfnet`, which is also what the DeepSpeed launcher runs."""

import sys

from gfnet.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
