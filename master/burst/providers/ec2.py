"""Amazon EC2, on demand or spot, through botocore and its usual sources of credentials."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from botocore import exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError
from botocore.session import Session

from bitdew.wire.addresses import Address
from master.burst import boot
from master.burst.config import SiteConfig
from master.burst.keys import Ec2Keys
from master.burst.providers.base import Launch, ProviderError, by_name, label_prefix
from master.core.sites import Listed, Presence, Trouble

_USER_DATA_BYTES = 16 * 1024
_NODE_TAG = "bitdew-node"
_BURSTABLE = ("t2.", "t3.", "t3a.", "t4g.")

# A stopped instance still has a disk to pay for, so it counts as gone only once it is terminated.
_PRESENCE = {"pending": Presence.PENDING, "running": Presence.RUNNING, "terminated": Presence.GONE}
_TROUBLES = {
    code: trouble
    for trouble, codes in {
        Trouble.THROTTLED: (
            "RequestLimitExceeded",
            "RequestResourceCountExceeded",
            "Throttling",
            "ThrottlingException",
        ),
        Trouble.NO_CAPACITY: (
            "InsufficientCapacity",
            "InsufficientFreeAddressesInSubnet",
            "InsufficientHostCapacity",
            "InsufficientInstanceCapacity",
            "InsufficientVolumeCapacity",
            "SpotMaxPriceTooLow",
            "UnfulfillableCapacity",
            "Unsupported",  # this type, in this zone
        ),
        Trouble.QUOTA: (
            "InstanceLimitExceeded",
            "MaxIOPSLimitExceeded",
            "MaxSpotInstanceCountExceeded",
            "NetworkInterfaceLimitExceeded",
            "PendingVerification",
            "ResourceLimitExceeded",
            "VcpuLimitExceeded",
            "VolumeLimitExceeded",
        ),
        Trouble.UNKNOWN: ("IdempotentParameterMismatch", "IdempotentInstanceTerminated"),
    }.items()
    for code in codes
}
_KEYS_TO_BLAME = {
    "InvalidAMIID": "image",
    "InvalidSubnetID": "subnets",
    "InvalidGroup": "security_groups",
    "InvalidKeyPair": "key_name",
}
_MISCONFIGURED = (
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ProfileNotFound,
    exceptions.ConfigParseError,
    exceptions.ParamValidationError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
    ValueError,  # a malformed region or endpoint
)


class Provider:
    def __init__(self, config: SiteConfig, grid: str, folder: Path) -> None:
        assert isinstance(config.keys, Ec2Keys)
        self._config, self._keys = config, config.keys
        self._prefix = label_prefix(grid, config.site.name)
        self._ours = {"bitdew-grid": grid, "bitdew-site": config.site.name}
        self._clients: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._disks: Any = None

    def start(self, launch: Launch) -> None:
        with self._calling():
            request = self._request(launch)
        subnets = self._keys.subnets or [""]
        for number, subnet in enumerate(subnets, 1):
            # A token may be used again only with the very same parameters.
            place = {"ClientToken": f"{self._prefix}{launch.name}-{number}"}
            place |= {"SubnetId": subnet} if subnet else {}
            try:
                with self._calling():
                    # One attempt: a retry's refusal would hide that the first try made a node.
                    self._client(attempts=1).run_instances(**request, **place)
                return
            except ProviderError as error:
                if error.trouble is not Trouble.NO_CAPACITY or number == len(subnets):
                    raise

    def list(self) -> dict[str, Listed]:
        with self._calling():
            return by_name(self._instances({}))

    def stop(self, name: str) -> None:
        with self._calling():
            for _, node in self._instances({_NODE_TAG: name}):
                if node.presence is not Presence.GONE:
                    self._terminate(node.id)

    def _terminate(self, instance: str) -> None:
        try:
            self._client().terminate_instances(InstanceIds=[instance])
        except exceptions.ClientError as error:
            # The API is only eventually consistent; the next call finds the instance.
            if error.response.get("Error", {}).get("Code") != "InvalidInstanceID.NotFound":
                raise

    def _instances(self, tags: dict[str, str]) -> Iterator[tuple[str, Listed]]:
        wanted = self._ours | tags
        for instance in self._described(wanted):
            found = {tag["Key"]: tag["Value"] for tag in instance.get("Tags", [])}
            # Services that imitate EC2 may ignore filters.
            if _NODE_TAG in found and wanted.items() <= found.items():
                presence = _PRESENCE.get(instance["State"]["Name"], Presence.STOPPING)
                reason = instance.get("StateReason", {}).get("Message", "")
                yield found[_NODE_TAG], Listed(instance["InstanceId"], presence, reason)

    def _described(self, tags: dict[str, str]) -> Iterator[Any]:
        paginator = self._client().get_paginator("describe_instances")
        filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
        for page in paginator.paginate(Filters=filters, PaginationConfig={"PageSize": 1000}):
            if "Reservations" not in page:
                raise ProviderError(Trouble.UNKNOWN, "the answer is no listing of instances")
            for reservation in page["Reservations"]:
                yield from reservation["Instances"]

    def _request(self, launch: Launch) -> dict[str, Any]:
        keys = self._keys
        notices = Address.parse(keys.metadata_address) if keys.spot else None
        user_data = boot.cloud_config(self._config, launch, notices)
        if (excess := len(user_data) - _USER_DATA_BYTES) > 0:
            raise self._bad("setup", f"the boot script is {excess} bytes over EC2's 16 KB")
        tags = {"Name": self._prefix + launch.name, **keys.tags, **self._ours}
        tagged = [{"Key": k, "Value": v} for k, v in (tags | {_NODE_TAG: launch.name}).items()]
        request = {
            "ImageId": keys.image,
            "InstanceType": keys.instance_type,
            "MinCount": 1,
            "MaxCount": 1,
            "UserData": user_data,
            "InstanceInitiatedShutdownBehavior": "terminate",
            "MetadataOptions": {"HttpTokens": "required"},
            "BlockDeviceMappings": self._block_devices(),
            "TagSpecifications": [
                {"ResourceType": kind, "Tags": tagged} for kind in ("instance", "volume")
            ],
            "SecurityGroupIds": keys.security_groups,
            "KeyName": keys.key_name,
        }
        if keys.spot:
            options = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
            options["MaxPrice"] = f"{keys.price_per_hour:.6f}"  # what the budget counts
            request["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": options}
        if keys.instance_type.startswith(_BURSTABLE):  # "unlimited" bills a busy node extra
            request["CreditSpecification"] = {"CpuCredits": "standard"}
        return {name: value for name, value in request.items() if value}

    def _block_devices(self) -> Any:
        """The image's volumes, each to be deleted with the instance: some images keep theirs."""
        if self._disks is None:
            images = self._client().describe_images(ImageIds=[self._keys.image])["Images"]
            if not images:
                raise self._bad("image", f"{self._keys.region} has no such image")
            sizes = {
                mapping["DeviceName"]: mapping["Ebs"]["VolumeSize"]
                for mapping in images[0]["BlockDeviceMappings"]
                if "Ebs" in mapping
            }
            if self._keys.volume_gb:
                sizes[images[0]["RootDeviceName"]] = self._keys.volume_gb
            self._disks = [
                {"DeviceName": device, "Ebs": {"VolumeSize": size, "DeleteOnTermination": True}}
                for device, size in sizes.items()
            ]
        return self._disks

    def _client(self, attempts: int = 4) -> Any:
        """Standard retries back off exponentially, with jitter, when throttled."""
        with self._lock:
            if attempts not in self._clients:
                keys, retries = self._keys, {"mode": "standard", "total_max_attempts": attempts}
                session = Session(profile=keys.profile)
                if not session.get_credentials():  # a client would never look for them again
                    raise exceptions.NoCredentialsError
                self._clients[attempts] = session.create_client(
                    "ec2",
                    region_name=keys.region,
                    endpoint_url=keys.endpoint_url,
                    config=Config(connect_timeout=10, read_timeout=30, retries=retries),
                )
            return self._clients[attempts]

    @contextmanager
    def _calling(self) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            said = error.response.get("Error", {})
            code, status = (
                said.get("Code", ""),
                error.response["ResponseMetadata"]["HTTPStatusCode"],
            )
            refused = code and status < 500  # without a code, it is not EC2 that speaks
            trouble = _TROUBLES.get(code, Trouble.CONFIG if refused else Trouble.UNKNOWN)
            message = f"{code or status}: {said.get('Message', 'no reason given')}"
            if key := _KEYS_TO_BLAME.get(code.partition(".")[0]):
                raise self._bad(key, message) from None
            raise ProviderError(trouble, message) from None
        except _MISCONFIGURED as error:
            raise ProviderError(Trouble.CONFIG, str(error)) from None
        except (exceptions.BotoCoreError, ResponseParserError) as error:
            raise ProviderError(Trouble.UNKNOWN, str(error)) from None

    def _bad(self, key: str, complaint: str) -> ProviderError:
        return ProviderError(Trouble.CONFIG, f"sites.{self._config.site.name}.{key}: {complaint}")
