"""``python -m bayeslasso_jax``."""

import sys

from bayeslasso_jax.cli import main

if __name__ == "__main__":
    sys.exit(main())
