import sys
from pathlib import Path

from volunteer.service.launching import main

sys.exit(main(Path(sys.argv[1])))
