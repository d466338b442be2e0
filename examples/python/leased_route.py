"""Announces a prefix through vipd for as long as this program lives.

Usage: leased_route.py PREFIX [SOCKET]

docs/api.md says how to generate the `vipd.v1` package.
"""

import sys
import time

import grpc
from google.protobuf.duration_pb2 import Duration
from vipd.v1 import routes_pb2
from vipd.v1.vipd_pb2_grpc import VipdStub

OWNER = "python-example"
TTL_SECONDS = 6
# The lease has ended, or vipd is away. Either way the route has to be sent again.
PASSING_ERRORS = {
    grpc.StatusCode.NOT_FOUND,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
}


def hold(vipd: VipdStub, prefix: str) -> None:
    """Announces the prefix, and renews its lease until a call fails."""
    announcement = routes_pb2.AnnounceRequest(
        owner=OWNER,
        routes=[routes_pb2.RouteGroup(prefixes=[prefix])],
        ttl=Duration(seconds=TTL_SECONDS),
    )
    lease = vipd.Announce(announcement, timeout=TTL_SECONDS).lease
    print(f"announced {prefix}", flush=True)
    while True:
        time.sleep(TTL_SECONDS / 3)
        # A real service would check its own health here.
        vipd.RenewLease(routes_pb2.RenewLeaseRequest(lease=lease), timeout=TTL_SECONDS)


def main(prefix: str, socket: str = "/run/vipd/vipd.sock") -> None:
    # By default the socket's path would be the HTTP/2 authority, which is not a valid one.
    options = [("grpc.default_authority", "localhost")]
    vipd = VipdStub(grpc.insecure_channel(f"unix:{socket}", options))
    while True:
        try:
            hold(vipd, prefix)
        except grpc.RpcError as error:
            if error.code() not in PASSING_ERRORS:
                sys.exit(f"vipd refuses: {error.details()}")
            print(f"trying again: {error.details()}", flush=True)
            time.sleep(1)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
