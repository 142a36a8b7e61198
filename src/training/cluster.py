"""Which hosts and devices a run uses, from --device_num or a rank table."""

import ipaddress
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..config import Settings
from ..data.files import read_json
from ..errors import UserError

LOOPBACK = "127.0.0.1"
_FORM = '{"server_list": [{"server_id": "<address>", "device": [{"device_id": "0", "rank_id": "0"}]}]}'


class Host(NamedTuple):
    name: str
    address: str
    devices: list[int]


@dataclass(frozen=True)
class Cluster:
    hosts: list[Host]  # the first has rank 0
    index: int = 0  # of this host

    @classmethod
    def of(cls, settings: Settings) -> "Cluster":
        if not settings.rank_table_file:
            if settings.host:
                raise UserError("--host names a server of a rank table. Give --rank_table_file too.")
            devices = range(settings.device_id, settings.device_id + settings.device_num)
            return cls([Host(LOOPBACK, LOOPBACK, list(devices))])
        path = Path(settings.rank_table_file)
        hosts = _read_table(path)
        cluster = cls(hosts, _find_this_host(hosts, settings.host, path))
        if settings.device_num not in (1, cluster.size):
            raise UserError(f"{path} lists {cluster.size} devices, not {settings.device_num}. Leave out --device_num.")
        return cluster

    @property
    def here(self) -> Host:
        return self.hosts[self.index]

    @property
    def size(self) -> int:
        return sum(len(host.devices) for host in self.hosts)

    @property
    def meeting_address(self) -> str:
        """msrun knows no loopback address but 127.0.0.1 for its own."""
        return LOOPBACK if _is_loopback(self.hosts[0]) else self.hosts[0].address

    def free_port(self, wanted: int | None) -> int:
        """A port of the first host for the ranks to meet at."""
        try:
            return _bind(self.meeting_address, wanted or 0)
        except OSError as error:
            raise UserError(
                f"Port {wanted} of {self.meeting_address} is not free ({error.strerror}). Leave out --port."
            ) from None


def _read_table(path: Path) -> list[Host]:
    if not path.is_file():
        raise UserError(f"{path}: no such file. --rank_table_file takes a JSON file of the form {_FORM}.")
    try:
        servers = sorted(
            (
                [int(device["rank_id"]) for device in server["device"]],
                str(server["server_id"]),
                sorted(int(device["device_id"]) for device in server["device"]),
            )
            for server in read_json(path)["server_list"]
        )
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path}: this is no rank table ({fault}). Give it the form {_FORM}.") from None

    ranks = sorted(rank for own, _, _ in servers for rank in own)
    if not ranks or ranks != list(range(len(ranks))):
        raise UserError(f"{path}: the rank_ids are {ranks}. Number them from 0, each once.")
    for _, name, devices in servers:
        if len(devices) != len(servers[0][2]):
            raise UserError(f"{path}: {name} and {servers[0][1]} differ in size. Give all as many devices.")
        if len(set(devices)) < len(devices) or any(device < 0 for device in devices):
            raise UserError(f"{path}: {name} has the device_ids {devices}. List each of its devices once.")
    hosts = [
        Host(name, _resolve(name, path) if len(servers) > 1 else LOOPBACK, devices) for _, name, devices in servers
    ]
    if len({host.address for host in hosts}) < len(hosts) or len({*map(_is_loopback, hosts)}) > 1:
        raise UserError(
            f"{path}: the servers are at {', '.join(host.address for host in hosts)}. "
            "As each one's server_id, give an address of its own that the others can reach."
        )
    return hosts


def _find_this_host(hosts: list[Host], name: str, path: Path) -> int:
    names = [host.name for host in hosts]
    if name and name not in names:
        raise UserError(f"{path} has no server {name}. --host takes one of {', '.join(names)}.")
    if name or len(hosts) == 1:
        return names.index(name) if name else 0
    own = [index for index, host in enumerate(hosts) if _is_own(host.address)]
    if len(own) != 1:
        raise UserError(
            f"{path}: {len(own) or 'none'} of {', '.join(names)} are addresses of this machine. "
            "Say which server it is with --host."
        )
    return own[0]


def _resolve(name: str, path: Path) -> str:
    try:
        return socket.gethostbyname(name)
    except (OSError, UnicodeError):
        raise UserError(f"{path}: the server_id {name!r} is unknown. Give its IPv4 address.") from None


def _is_loopback(host: Host) -> bool:
    return ipaddress.ip_address(host.address).is_loopback


def _is_own(address: str) -> bool:
    try:
        return bool(_bind(address, 0))
    except OSError:
        return False


def _bind(address: str, port: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # a run that has just ended is no obstacle
        probe.bind((address, port))
        return probe.getsockname()[1]
