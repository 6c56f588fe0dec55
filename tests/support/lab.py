"""An internet of network namespaces, with public hosts and homes behind real NATs. Needs root.

The namespaces have no names: a lab holds them by file descriptor. So labs cannot collide, and even
a test that is killed leaves nothing behind. Every link is made inside them.
"""

import contextlib
import ctypes
import ipaddress
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

_CLONE_NEWNET = 0x40000000
_OWN_NAMESPACE = "/proc/thread-self/ns/net"
_INTERNET = ipaddress.ip_network("198.18.0.0/16")
_INTERNET6 = ipaddress.ip_network("2001:db8::/64")
_LAN = ipaddress.ip_network("192.168.1.0/24")
_MASQUERADE = {
    "ordinary": "masquerade",
    "symmetric": "masquerade random",
    "remapping": "meta l4proto tcp masquerade to :2000-20000",  # another port, but the same for all
}

# Without the input chain, an early SYN would be reset and would take the port from a hole punch.
_ROUTER = """
table inet router {{
    chain outward {{
        type nat hook postrouting priority srcnat
        oifname eth0 {masquerade}
    }}
    chain forward {{
        type filter hook forward priority filter; policy drop
        ct state established,related accept
        iifname switch accept
    }}
    chain input {{
        type filter hook input priority filter; policy drop
        ct state established,related accept
        iifname {{ lo, switch }} accept
    }}
}}
"""

_BLOCKADE = """
table inet blockade
flush table inet blockade
table inet blockade {{
    chain input {{
        type filter hook input priority filter; policy drop
        iifname lo accept
        icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
        {family} saddr {address} accept
    }}
    chain output {{
        type filter hook output priority filter; policy drop
        oifname lo accept
        icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert }} accept
        {family} daddr {address} accept
    }}
}}
"""


def _libc(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def _coming_back():
    with Path(_OWN_NAMESPACE).open("rb") as origin:
        try:
            yield
        finally:
            _libc("setns", origin.fileno(), _CLONE_NEWNET)


class Node:
    """A machine: one namespace, with at most one link, which is called eth0."""

    def __init__(self, name):
        self.name = name
        self.ip, self.ip6 = "127.0.0.1", None
        self._switch = None
        with _coming_back():
            _libc("unshare", _CLONE_NEWNET)
            self._namespace = Path(_OWN_NAMESPACE).open("rb")  # noqa: SIM115 - held until close()

    def __repr__(self):
        return f"<{self.name} at {self.ip}>"

    @property
    def prefix(self):
        """Put before a command, this runs it inside the node under the same pid."""
        return ["nsenter", f"--net={self._path}", "--"]

    @contextlib.contextmanager
    def entered(self):
        """Sockets, threads and processes that this thread makes meanwhile stay in the node."""
        with _coming_back():
            _libc("setns", self._namespace.fileno(), _CLONE_NEWNET)
            yield self

    def traffic(self):
        """The bytes that its link has received and sent, headers included."""
        with self.entered():
            table = Path("/proc/thread-self/net/dev").read_text()
        counters = table.partition("eth0:")[2].split()
        return int(counters[0]), int(counters[8])

    def readdress(self):
        """Swap its IPv4 address for a new one. Open connections hang, as on a real network."""
        self.ip = self._switch.lease()
        self._configure(
            "ip",
            "address flush dev eth0 to 0.0.0.0/0",
            f"address add {self.ip}/{self._switch.network.prefixlen} dev eth0",
            f"route replace default via {self._switch.gateway}",
        )
        return self.ip

    def block_peers(self, allowed_ip):
        """Drop all traffic but that with one address, and its own on loopback."""
        family = "ip6" if ":" in allowed_ip else "ip"
        self._run(["nft", "-f", "-"], _BLOCKADE.format(family=family, address=allowed_ip))

    def open_only(self, port):
        """Drop what arrives for any other TCP port."""
        rule = f"iifname eth0 tcp dport != {port} drop"
        chain = f"chain input {{ type filter hook input priority filter; {rule}; }}"
        self._run(["nft", "-f", "-"], f"table inet firewall {{\n{chain}\n}}\n")

    @property
    def _path(self):
        return f"/proc/{os.getpid()}/fd/{self._namespace.fileno()}"

    def _run(self, argv, script):
        done = subprocess.run([*self.prefix, *argv], input=script, text=True, capture_output=True)
        assert done.returncode == 0, f"{argv[0]} failed in {self.name}: {done.stderr}\n{script}"

    def _configure(self, tool, *commands):
        self._run([tool, "-batch", "-"], "\n".join(commands) + "\n")

    def _forward(self, enabled):
        with self.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text(str(int(enabled)))

    def _limit(self, link, mbit):
        # The bucket holds a whole offloaded segment, which keeps the cost in CPU low.
        burst = max(72 * 1024, int(mbit * 125))
        shape = f"tbf rate {mbit}mbit burst {burst} latency 20ms"
        self._configure("tc", f"qdisc add dev {link} root {shape}")


class _Switch:
    """A bridge inside a node, which is also the gateway of whatever is plugged in."""

    def __init__(self, node, network):
        self.network, self.gateway = network, str(network[1])
        self._node = node
        self._addresses = itertools.islice(network.hosts(), 1, None)
        self._ports = itertools.count()
        node._configure(
            "ip",
            "link add switch type bridge mcast_snooping 0",
            f"address add {self.gateway}/{network.prefixlen} dev switch",
            "link set switch up",
        )

    def lease(self):
        return str(next(self._addresses))

    def plug(self, node, mbit=None):
        port = f"port{next(self._ports)}"
        self._node._configure(
            "ip",
            f"link add {port} type veth peer name eth0 netns {node._path}",
            f"link set {port} master switch up",
        )
        node._switch = self
        node._configure("ip", "link set eth0 up")
        node.readdress()
        if mbit:
            node._limit("eth0", mbit)
            self._node._limit(port, mbit)


class Home:
    def __init__(self, lab, router):
        self.router = router
        self._lab = lab
        self._lan = _Switch(router, _LAN)

    @property
    def ip(self):
        """The address that the internet sees."""
        return self.router.ip

    def host(self, name):
        node = self._lab.isolated(name)
        self._lan.plug(node)
        return node


class Lab:
    def __init__(self):
        if sys.platform != "linux" or os.geteuid():
            pytest.skip("the network lab needs root on Linux")
        self._nodes = []
        self._addresses6 = _INTERNET6.hosts()
        backbone = self.isolated("internet")
        # A gateway that forwards nothing: packets for elsewhere vanish without an answer.
        backbone._forward(False)
        self._internet = _Switch(backbone, _INTERNET)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def isolated(self, name):
        """A host with nothing but loopback."""
        node = Node(name)
        self._nodes.append(node)
        node._configure("ip", "link set lo up")
        return node

    def public(self, name, mbit=None):
        """A host directly on the internet, whose link carries at most `mbit` each way."""
        node = self.isolated(name)
        self._internet.plug(node, mbit)
        node.ip6 = str(next(self._addresses6))
        node._configure("ip", f"address add {node.ip6}/{_INTERNET6.prefixlen} dev eth0 nodad")
        return node

    def home(self, name, nat="ordinary", mbit=None):
        """A router and its LAN. An ordinary NAT keeps a host's port; a symmetric one never does."""
        router = self.isolated(name)
        self._internet.plug(router, mbit)
        router._forward(True)
        router._run(["nft", "-f", "-"], _ROUTER.format(masquerade=_MASQUERADE[nat]))
        return Home(self, router)

    def close(self):
        """The kernel removes each namespace, with its links and rules, once nothing is in it."""
        while self._nodes:
            self._nodes.pop()._namespace.close()
