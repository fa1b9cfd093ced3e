import sys

from pointsparse.commands import main

sys.exit(main())
