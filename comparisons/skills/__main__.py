"""Run the skills study: `python -m comparisons.skills --help`."""

import io
import logging
import sys

from comparisons.skills.command import main

if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a label may be beyond the terminal's encoding
    try:
        raise SystemExit(main())
    except KeyboardInterrupt:
        raise SystemExit(130) from None
