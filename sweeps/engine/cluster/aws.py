"""Makes what an AWS cluster file refers to, and finds the faults that would show only later."""

from pathlib import Path
from typing import Any

import boto3
from botocore.exceptions import ClientError, WaiterError
from botocore.validate import ParamValidator

from sweeps.engine.cluster.config import ClusterConfig
from trainables.errors import UserError

SPOT_GPU_QUOTA = "L-3819A6DF"  # "All G and VT Spot Instance Requests", in vCPUs


class Account:
    def __init__(self, file: Path) -> None:
        self._file, self._config = file, ClusterConfig.read(file)
        match self._config.fields:
            case {
                "provider": {"type": "aws", "region": region},
                "metadata": {"stack": stack},
                "available_node_types": dict(node_types),
            }:
                self._session = boto3.Session(region_name=region)
                self._template = (file.parent / stack).read_text()
                self._node_types = node_types
            case _:
                raise UserError(f"{file} isn't an AWS file like captune's cluster.yaml.")

    def check_node_types(self) -> None:
        """Ray passes `node_config` on unread, so a worker's typo would show only in a log."""
        ec2 = self._session.client("ec2")
        shape = ec2.meta.service_model.operation_model("RunInstances").input_shape
        templates = [f"{self._config.name}-{role}" for role in ("head", "worker")]
        for name, kind in self._node_types.items():
            request = {"MinCount": 1, "MaxCount": 1, **kind["node_config"]}
            request.pop("SubnetIds", None)  # Ray's own key
            if (report := ParamValidator().validate(request, shape)).has_errors():
                first = report.generate_report().partition(", must be one of")[0]
                raise UserError(f"Correct the node type {name} in {self._file}: {first}")
            if request.get("LaunchTemplate", {}).get("LaunchTemplateName") not in templates:
                raise UserError(
                    f"Launch templates are named after the cluster. In {self._file}, give the "
                    f"node type {name} the LaunchTemplateName {' or '.join(templates)}."
                )
            offers = ec2.describe_instance_type_offerings(
                Filters=[{"Name": "instance-type", "Values": [request["InstanceType"]]}]
            )
            if not offers["InstanceTypeOfferings"]:
                raise UserError(
                    f"{self._session.region_name} has no {request['InstanceType']} instances. "
                    f"Change the region or the InstanceType in {self._file}."
                )

    def check_spot_quota(self) -> str | None:
        """Refuses if no GPU worker could start. Returns a note if only some could."""
        types = self._session.client("ec2").describe_instance_types
        sizes = [
            types(InstanceTypes=[name])["InstanceTypes"][0]["VCpuInfo"]["DefaultVCpus"]
            for kind in self._node_types.values()
            if (name := kind["node_config"]["InstanceType"]).startswith("g")
            and "InstanceMarketOptions" in kind["node_config"]
        ]
        if not sizes:
            return None
        wanted = max(sizes) * self._config.fields["max_workers"]
        ask = (
            f"In the Service Quotas console of {self._session.region_name}, ask for {wanted} vCPUs "
            f'of "All G and VT Spot Instance Requests".'
        )
        try:
            quota = self._spot_quota()
        except ClientError as error:
            return f"Couldn't read the account's quota of spot GPUs ({error}). If it is 0: {ask}"
        if quota < min(sizes):
            raise UserError(f"This account may not start a spot GPU worker yet. {ask}")
        return (
            f"The quota allows only {quota:g} vCPUs of workers. {ask}" if quota < wanted else None
        )

    def deploy(self, ssh_from: str | None) -> str:
        """Creates or updates the stack, and returns its bucket's URI."""
        stacks, name = self._session.client("cloudformation"), self._config.name
        status = self._status(stacks)
        if status == "ROLLBACK_COMPLETE":  # all that a failed first try leaves
            stacks.delete_stack(StackName=name)
            stacks.get_waiter("stack_delete_complete").wait(StackName=name)
            status = None
        parameter: dict[str, Any] = {"ParameterKey": "SshFrom"}
        if status and not ssh_from:
            parameter["UsePreviousValue"] = True
        else:
            parameter["ParameterValue"] = ssh_from or "0.0.0.0/0"
        action = "update" if status else "create"
        try:
            getattr(stacks, f"{action}_stack")(
                StackName=name,
                TemplateBody=self._template,
                Parameters=[parameter],
                Capabilities=["CAPABILITY_IAM"],
            )
            waiter = stacks.get_waiter(f"stack_{action}_complete")
            waiter.wait(StackName=name, WaiterConfig={"Delay": 5, "MaxAttempts": 360})
        except WaiterError:
            events = stacks.describe_stack_events(StackName=name)["StackEvents"]
            failures = [e for e in events if e["ResourceStatus"].endswith("FAILED")]
            why = "; ".join(dict.fromkeys(e.get("ResourceStatusReason", "") for e in failures))
            raise UserError(f"AWS couldn't {action} the stack {name}: {why}") from None
        except ClientError as error:
            if "No updates are to be performed" not in str(error):
                raise
        [output] = stacks.describe_stacks(StackName=name)["Stacks"][0]["Outputs"]
        return output["OutputValue"]

    def _spot_quota(self) -> float:
        quotas = self._session.client("service-quotas")
        return quotas.get_service_quota(ServiceCode="ec2", QuotaCode=SPOT_GPU_QUOTA)["Quota"][
            "Value"
        ]

    def _status(self, stacks: Any) -> str | None:
        try:
            return stacks.describe_stacks(StackName=self._config.name)["Stacks"][0]["StackStatus"]
        except ClientError as error:
            if "does not exist" not in str(error):
                raise
        return None
