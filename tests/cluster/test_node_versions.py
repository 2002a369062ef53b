import tomllib

from packaging.requirements import Requirement

from tests.cluster.aws_account import ROOT


def test_nodes_get_a_pinned_version_of_each_dependency_that_captune_accepts():
    lines = (ROOT / "cluster/constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, [*project["dependencies"], "boto3"]):
        pin = pins.get(needed.name.lower())
        assert pin and pin in needed.specifier, f"Renew cluster/constraints.txt for {needed}."
