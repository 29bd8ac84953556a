"""Is the `scopewise` command of an installation that has no starter bundles, and so starts sooner.

python -P phantoms_only.py BUNDLES ARGUMENT...
"""

import sys
from pathlib import Path

import scopewise

# The process that makes reports imports this module too.
if __name__ == "__main__":
    scopewise.SHIPPED_BUNDLES = Path(sys.argv[1])
    from scopewise.cli import main

    sys.exit(main(sys.argv[2:]))
