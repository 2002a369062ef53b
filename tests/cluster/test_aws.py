"""cluster.yaml against Ray's own bootstrap and scheduler, with moto as AWS."""

import ast

import boto3
import botocore.client
import pytest
from click.testing import CliRunner
from moto import mock_aws
from ray.autoscaler import tags
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.providers import _clear_provider_cache, _get_node_provider

from sweeps.engine.cluster.aws import Account
from sweeps.engine.cluster.head import Unreachable, find_head, resolve
from sweeps.engine.commands.prepare_aws import prepare_aws
from tests.cluster.aws_account import REGION, ROOT, VARIABLES, copy_checkout
from trainables.errors import UserError


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch, mock_aws():
        for name, value in (
            VARIABLES | {"HOME": str(home), "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
        ).items():
            patch.setenv(name, value)
        patch.delenv("AWS_PROFILE", raising=False)
        yield copy_checkout(home / "captune")
    _clear_provider_cache()
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()


@pytest.fixture(scope="module")
def config(checkout):
    file = checkout / "cluster.yaml"
    with pytest.raises(UserError, match=r"(?i)launch ?template"):
        resolve(file)  # as `ray up` would, before it starts anything
    result = CliRunner().invoke(prepare_aws, [str(file), "--ssh-from", "192.0.2.0/24"])
    assert result.exit_code == 0, (result.output, result.exception)
    return resolve(file)


def node_config(config, name):
    return config.fields["available_node_types"][name]["node_config"]


def statements(config, name):
    iam = boto3.client("iam")
    profile = node_config(config, name)["IamInstanceProfile"]["Arn"].rpartition("/")[2]
    [role] = iam.get_instance_profile(InstanceProfileName=profile)["InstanceProfile"]["Roles"]
    role = {"RoleName": role["RoleName"]}
    assert not iam.list_attached_role_policies(**role)["AttachedPolicies"]
    [policy] = iam.list_role_policies(**role)["PolicyNames"]
    document = iam.get_role_policy(**role, PolicyName=policy)["PolicyDocument"]
    return ast.literal_eval(document)["Statement"]  # moto keeps a stack's policies as Python text


def actions(statements):
    lists = [[s["Action"]] if isinstance(s["Action"], str) else s["Action"] for s in statements]
    return {action for names in lists for action in names}


def test_the_head_learns_the_bucket_and_how_far_the_cluster_can_grow(config):
    [bucket] = boto3.client("s3").list_buckets()["Buckets"]
    assert config.storage == f"s3://{bucket['Name']}?region={REGION}"
    assert config.fewest_nodes == 1
    assert [(n["CPU"], n.get("GPU", 0)) for n in config.largest] == [(0, 0), *4 * [(8, 1)]]


def test_only_the_heads_ssh_is_open_to_the_outside(config):
    def openings(name):
        ids = node_config(config, name)["SecurityGroupIds"]
        groups = boto3.client("ec2").describe_security_groups(GroupIds=ids)["SecurityGroups"]
        return [
            (rule["FromPort"], rule["ToPort"], source)
            for group in groups
            for rule in group["IpPermissions"]
            for source in rule["IpRanges"] + rule.get("Ipv6Ranges", [])
        ]

    assert openings("head") == [(22, 22, {"CidrIp": "192.0.2.0/24"})]
    assert openings("gpu-worker") == []


def test_workers_may_only_use_checkpoints(config):
    rights = statements(config, "gpu-worker")
    assert all(action.startswith("s3:") and "*" not in action for action in actions(rights))
    bucket = "arn:aws:s3:::" + config.storage.removeprefix("s3://").partition("?")[0]
    assert {s["Resource"] for s in rights} == {bucket, f"{bucket}/checkpoints/*"}


def test_the_head_may_do_what_the_autoscaler_does_and_no_more(config, monkeypatch):
    used, call = set(), botocore.client.BaseClient._make_api_call
    rights = statements(config, "head")

    def spy(client, operation, arguments):
        used.add(f"{client.meta.service_model.service_name}:{operation}")
        if operation == "RunInstances":
            assert arguments["InstanceMarketOptions"] == {"MarketType": "spot"}
            assert {"Key": "ray-cluster-name", "Value": "captune"} in (
                arguments["TagSpecifications"][0]["Tags"]
            )
        return call(client, operation, arguments)

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", spy)
    monkeypatch.setattr("ray.autoscaler._private.aws.node_provider.TAG_BATCH_DELAY", 0)
    cloud = _get_node_provider(config.fields["provider"], config.name)
    cloud.create_node(node_config(config, "gpu-worker"), {tags.TAG_RAY_NODE_KIND: "worker"}, 1)
    [worker] = cloud.non_terminated_nodes({})
    cloud.set_node_tags(worker, {tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE})
    cloud.terminate_nodes([worker])

    assert not cloud.non_terminated_nodes({})
    assert used == {action for action in actions(rights) if action.startswith("ec2:")}
    assert actions(s for s in rights if s["Resource"] == "*") == {"ec2:DescribeInstances"}
    assert not any("*" in action for action in actions(rights))


def test_a_cluster_that_is_down_is_named_as_such(config):
    with pytest.raises(Unreachable, match="captune isn't up"):
        find_head(config)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("InstanceMarketOptions", "InstanceMarketOption", "gpu-worker.*InstanceMarketOption"),
        ("g6.2xlarge", "g6.2xlrage", "has no g6.2xlrage"),
        ("cluster_name: captune", "cluster_name: mine", "mine-head or mine-worker"),
    ],
)
def test_a_slip_in_the_file_is_caught_before_anything_starts(checkout, old, new, message):
    file = checkout / "changed.yaml"
    file.write_text((checkout / "cluster.yaml").read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        Account(file).check_node_types()


def test_an_account_that_may_start_no_spot_gpu_is_told_what_to_ask_for(checkout, monkeypatch):
    account = Account(checkout / "cluster.yaml")
    quotas = iter([0, 16, 32])
    monkeypatch.setattr(account, "_spot_quota", lambda: next(quotas))  # moto has no EC2 quotas
    with pytest.raises(UserError, match="ask for 32 vCPUs"):
        account.check_spot_quota()
    assert "only 16 vCPUs" in account.check_spot_quota()
    assert account.check_spot_quota() is None


def test_preparing_again_keeps_the_bucket_and_who_may_ssh(checkout, config):
    assert Account(checkout / "cluster.yaml").deploy(ssh_from=None) == config.storage
    [stack] = boto3.client("cloudformation").describe_stacks()["Stacks"]
    assert {"ParameterKey": "SshFrom", "ParameterValue": "192.0.2.0/24"} in stack["Parameters"]


@pytest.mark.slow
def test_the_stack_meets_cloudformations_schemas():
    from cfnlint.api import lint

    assert lint((ROOT / "cluster" / "aws-stack.yaml").read_text(), regions=[REGION]) == []
