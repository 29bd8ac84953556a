import sys

from scopewise.cli import main

# The process that makes reports imports this module too.
if __name__ == "__main__":
    sys.exit(main())
