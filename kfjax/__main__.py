"""`python -m kfjax` is the `kfjax` command."""

import sys

from kfjax.cli.main import main

sys.exit(main())
