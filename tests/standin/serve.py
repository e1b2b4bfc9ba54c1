"""Takes the arguments of `python -m tensorwire_server`, and has the CPU stand-in as cuda:0."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parent.parent)
    from standin import main

    main()
