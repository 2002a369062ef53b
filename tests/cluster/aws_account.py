"""What a test needs to use cluster.yaml with moto in place of AWS."""

import re
import shutil
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
REGION = yaml.safe_load((ROOT / "cluster.yaml").read_text())["provider"]["region"]
VARIABLES = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
# moto lacks the public parameters that name the current images, but has this one.
IMAGE_PARAMETER = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"


def copy_checkout(destination):
    """Copies what the cluster files mount, and the files themselves."""
    mounted = yaml.safe_load((ROOT / "cluster.yaml").read_text())["file_mounts"].values()
    destination.mkdir(parents=True)
    for name in (*mounted, "cluster.yaml", "cluster-own.yaml"):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, destination / name)
        else:
            shutil.copy(ROOT / name, destination)
    stack = destination / "cluster" / "aws-stack.yaml"
    stack.write_text(re.sub(r"/aws/service/\S+", IMAGE_PARAMETER, stack.read_text()))
    return destination
