"""Has release 0.1 plant an address, and saves all that it wrote.

python -m tests.ops.erasure.write_fixture CHECKOUT_OF_THAT_RELEASE
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from gapless.kafka.local.cluster import Cluster
from tests.compatibility import frozen
from tests.ops.erasure.kit import ADDRESS, FIXTURE

with TemporaryDirectory() as folder, Cluster(Path(folder, "kafka")) as cluster:
    root, tag = Path(folder, "project"), frozen.new_tag()
    shutil.copytree(FIXTURE / "project", root, ignore=shutil.ignore_patterns("lake", "schemas"))
    (root / "projections" / "retired.sql").write_text("SELECT address, cents FROM orders")
    own = {"PYTHONPATH": str(Path(sys.argv[1], "src").resolve()), "SAMPLE": ADDRESS}
    variables = os.environ | frozen.environment(cluster.bootstrap, "", tag) | own
    subprocess.run([sys.executable, "plant.py"], cwd=root, env=variables, check=True)
    shutil.rmtree(FIXTURE / "project")
    frozen.freeze(root, cluster.bootstrap, tag, FIXTURE)
