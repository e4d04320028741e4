"""`python -m lowlight_ext` is the `lowlight` command."""

import sys

from lowlight_ext.cli import main

sys.exit(main())
