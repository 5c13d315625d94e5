"""This module makes `python -m sweeps` run the `sweeps` command."""

import sys

from sweeps.cli import main

sys.exit(main())
