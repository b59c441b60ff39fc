"""A grpcio channel that spreads calls over several followers, and rides out the loss of one."""

import json

import grpc

RETRY_POLICY = {
    "maxAttempts": 5,
    "initialBackoff": "0.05s",
    "maxBackoff": "1s",
    "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"],
}
SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{"service": "tao.v1.TaoService"}], "retryPolicy": RETRY_POLICY}],
}


def connect(followers: list[str]) -> grpc.Channel:
    """Each follower is an IPv4 address with its port. Give every write a `request_id`."""
    options = [
        # Otherwise grpcio sends the whole list as the host's name, which is not valid HTTP/2.
        ("grpc.default_authority", "tao"),
        ("grpc.service_config", json.dumps(SERVICE_CONFIG)),
    ]
    return grpc.insecure_channel("ipv4:" + ",".join(followers), options=options)
