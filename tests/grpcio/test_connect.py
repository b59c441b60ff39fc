"""The manual's grpcio channel, on two followers in $TAO_FOLLOWERS, the first with $TAO_PID."""

import os
import signal

from connect import connect
from tao.v1.tao_pb2 import AssocCountRequest
from tao.v1.tao_pb2_grpc import TaoServiceStub


def test_calls_go_on_when_one_follower_is_killed():
    graph = TaoServiceStub(connect(os.environ["TAO_FOLLOWERS"].split(",")))
    for number in range(200):
        if number == 100:
            os.kill(int(os.environ["TAO_PID"]), signal.SIGKILL)
        request = AssocCountRequest(id1=number, atype="follows")
        assert graph.AssocCount(request, timeout=60).count == 0
