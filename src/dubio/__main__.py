import sys

from dubio._cli import main

sys.exit(main())
