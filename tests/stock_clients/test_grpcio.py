"""The manual's grpcio channel."""

from connect import connect
from tao.v1.tao_pb2 import AssocCountRequest
from tao.v1.tao_pb2_grpc import TaoServiceStub


def test_calls_go_on_when_one_follower_is_killed(followers):
    graph = TaoServiceStub(connect([follower.address for follower in followers]))
    for number in range(1000, 1200):
        if number == 1100:
            followers[0].process.kill()
        request = AssocCountRequest(id1=number, atype="friend")
        assert graph.AssocCount(request, timeout=60).count == 0
