"""`python -m gangline.localcluster FOLDER` puts `mesos-master` and `mesos-agent` there."""

import sys
from pathlib import Path

from gangline.localcluster.install import LocalClusterError, fetch_library, write_commands

if len(sys.argv) != 2:
    sys.exit(__doc__)
try:
    write_commands(Path(sys.argv[1]).absolute(), fetch_library())
except (LocalClusterError, OSError) as error:
    sys.exit(str(error))
