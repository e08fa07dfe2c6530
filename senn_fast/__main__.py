"""``python -m senn_fast`` is the ``senn-fast`` command."""

import sys

from senn_fast._cli import main

sys.exit(main())
