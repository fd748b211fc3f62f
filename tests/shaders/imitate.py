"""Runs the schedules of other vendors' GPUs on the adapter at hand, and compares them with eager.

The adapter needs cooperative matrices of any shape, as Mesa 26's software driver has. Its smaller
subgroups each repeat the work of the one that a shader was written for.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from support.targets import OTHER_VENDORS

TESTS = Path(__file__).parents[1]
#: What Mesa's software driver has.
WORKGROUP_BYTES = 32 << 10


def run(target, options):
    described = dict(OTHER_VENDORS[target])
    if described.get("workgroup_bytes", 0) > WORKGROUP_BYTES:
        described["workgroup_bytes"] = WORKGROUP_BYTES
    environment = os.environ | {"_TORCH_WEBGPU_IMITATE": json.dumps(described)}
    command = [sys.executable, "-m", "pytest", TESTS / "kernels" / "test_imitation.py", *options]
    return subprocess.run(command, env=environment, check=False).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--targets", nargs="+", choices=OTHER_VENDORS, default=OTHER_VENDORS)
    arguments, options = parser.parse_known_args()
    sys.exit(max(abs(run(target, options)) for target in arguments.targets))
