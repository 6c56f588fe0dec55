"""The answers of EC2 that moto never gives, from a server that speaks its query protocol."""

import base64
import http.server
import threading
from urllib.parse import parse_qsl

import pytest

from master.burst.providers import ProviderError, connect
from master.core.sites import Presence, Trouble
from support.loopback import loopback  # noqa: F401
from support.nodes import GRID, launch_to_nowhere, site

pytestmark = pytest.mark.full

IMAGE = """<imagesSet><item><rootDeviceName>/dev/xvda</rootDeviceName><blockDeviceMapping>
<item><deviceName>/dev/xvda</deviceName><ebs><volumeSize>8</volumeSize></ebs></item>
<item><deviceName>/dev/sdb</deviceName><virtualName>ephemeral0</virtualName></item>
</blockDeviceMapping></item></imagesSet>"""
CUT_OFF = None


def answer(body=""):
    return 200, f"<Response>{body}</Response>"


def refusal(code, status=400):
    error = f"<Error><Code>{code}</Code><Message>as it says</Message></Error>"
    return status, f"<Response><Errors>{error}</Errors></Response>"


def page(*instances, more=""):
    items = f"<item><instancesSet>{''.join(instances)}</instancesSet></item>" if instances else ""
    token = more and f"<nextToken>{more}</nextToken>"
    return answer(f"<reservationSet>{items}</reservationSet>{token}")


def instance(name, state, grid=GRID):
    tags = {"bitdew-grid": grid, "bitdew-site": "here", "bitdew-node": name}
    tagged = "".join(f"<item><key>{k}</key><value>{v}</value></item>" for k, v in tags.items())
    return (
        f"<item><instanceId>i-{name}-{grid}</instanceId><tagSet>{tagged}</tagSet>"
        f"<instanceState><name>{state}</name></instanceState></item>"
    )


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if request["Action"] == "DescribeImages":
            reply = self.server.image
        else:
            self.server.requests.append(request)
            reply = self.server.answers.pop(0)
        if reply is not CUT_OFF:
            self.send_response(reply[0])
            self.end_headers()
            self.wfile.write(reply[1].encode())


@pytest.fixture
def api(loopback, tmp_path):  # noqa: F811
    pytest.importorskip("boto3")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:

        def provider(*answers, **keys):
            server.answers = list(answers)
            usual = {"region": "eu-west-1", "image": "ami-1", "instance_type": "c6i.large"}
            usual["endpoint_url"] = f"http://127.0.0.1:{server.server_port}"
            usual["metadata_address"] = "127.0.0.1:1"
            return connect(site("ec2", **usual | keys), GRID, tmp_path)

        server.provider, server.requests, server.image = provider, [], answer(IMAGE)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def refused(provider):
    with pytest.raises(ProviderError) as caught:
        provider.start(launch_to_nowhere())
    return caught.value


def test_a_launch_leaves_nothing_to_pay_for_beyond_its_price(api):
    keys = {"spot": True, "price_per_hour": 0.05, "instance_type": "t3.large", "volume_gb": 30}
    api.provider(answer(), tags={"bitdew-grid": "other"}, **keys).start(launch_to_nowhere("n" * 40))
    (request,) = api.requests
    expected = {
        "InstanceInitiatedShutdownBehavior": "terminate",
        "InstanceMarketOptions.SpotOptions.MaxPrice": "0.050000",
        "InstanceMarketOptions.SpotOptions.SpotInstanceType": "one-time",
        "CreditSpecification.CpuCredits": "standard",
        "BlockDeviceMapping.1.Ebs.DeleteOnTermination": "true",
        "BlockDeviceMapping.1.Ebs.VolumeSize": "30",
    }
    assert {key: request[key] for key in expected} == expected
    assert GRID in request.values()
    assert len(request["ClientToken"]) <= 64
    assert len(base64.b64decode(request["UserData"])) < 14_000  # the rest is for `setup`


@pytest.mark.parametrize(
    ("reply", "trouble"),
    [
        (refusal("RequestLimitExceeded", 503), Trouble.THROTTLED),
        (refusal("InsufficientInstanceCapacity", 500), Trouble.NO_CAPACITY),
        (refusal("SpotMaxPriceTooLow"), Trouble.NO_CAPACITY),
        (refusal("VcpuLimitExceeded"), Trouble.QUOTA),
        (refusal("MaxSpotInstanceCountExceeded"), Trouble.QUOTA),
        (refusal("AuthFailure", 401), Trouble.CONFIG),
        (refusal("UnauthorizedOperation", 403), Trouble.CONFIG),
        (refusal("InternalError", 500), Trouble.UNKNOWN),
        (refusal("IdempotentParameterMismatch"), Trouble.UNKNOWN),
        ((502, "<html><body>a proxy's page</body></html>"), Trouble.UNKNOWN),
        ((408, "<html><body>a proxy's page</body></html>"), Trouble.UNKNOWN),
        ((200, "<Response><cut"), Trouble.UNKNOWN),
        (CUT_OFF, Trouble.UNKNOWN),
    ],
)
def test_a_launch_is_tried_once_and_its_failure_classified(api, reply, trouble):
    assert refused(api.provider(reply)).trouble is trouble
    assert len(api.requests) == 1


def test_only_a_lack_of_capacity_moves_on_to_the_next_subnet(api):
    answers = refusal("InsufficientInstanceCapacity", 500), CUT_OFF
    assert refused(api.provider(*answers, subnets=["a", "b", "c"])).trouble is Trouble.UNKNOWN
    assert [request["SubnetId"] for request in api.requests] == ["a", "b"]
    assert len({request["ClientToken"] for request in api.requests}) == 2


def test_a_wrong_key_is_named(api, monkeypatch):
    assert "sites.here.subnets" in str(refused(api.provider(refusal("InvalidSubnetID.NotFound"))))
    assert "sites.here.setup" in str(refused(api.provider(setup="#" * 9000)))
    api.image = answer("<imagesSet/>")
    assert "sites.here.image" in str(refused(api.provider()))
    assert refused(api.provider(profile="unheard-of")).trouble is Trouble.CONFIG
    assert refused(api.provider(region="Europe (Ireland)")).trouble is Trouble.CONFIG
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "credentials" in str(refused(api.provider()))


def test_a_listing_follows_every_page_through_throttling(api):
    listing = api.provider(
        page(instance("a", "pending"), instance("twice", "running"), more="2"),
        refusal("RequestLimitExceeded", 503),
        page(more="3"),
        page(instance("b", "stopped"), instance("c", "shutting-down"), more="4"),
        page(
            instance("d", "terminated"),
            instance("twice", "terminated"),
            instance("e", "running", grid="another"),
        ),
    ).list()
    assert {name: node.presence for name, node in listing.items()} == {
        "a": Presence.PENDING,
        "twice": Presence.RUNNING,
        "b": Presence.STOPPING,
        "c": Presence.STOPPING,
        "d": Presence.GONE,
    }
    assert [request.get("NextToken") for request in api.requests] == [None, "2", "2", "3", "4"]


@pytest.mark.parametrize("reply", [refusal("AuthFailure", 401), (200, "<html>Log in</html>")])
def test_a_listing_that_breaks_off_is_an_error(api, reply):
    with pytest.raises(ProviderError):
        api.provider(page(instance("a", "running"), more="2"), reply).list()


def test_a_stop_touches_only_its_node_and_bears_with_an_id_that_has_not_spread(api):
    listed = page(instance("a", "pending"), instance("a", "running", "x"), instance("b", "running"))
    api.provider(listed, refusal("InvalidInstanceID.NotFound")).stop("a")
    assert [request.get("InstanceId.1") for request in api.requests] == [None, f"i-a-{GRID}"]
