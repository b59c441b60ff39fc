"""A stand-in for a follower of the first release, which would drop the fields that it lacks."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tao_client import Client, Query, TaoError, ops
from tao_client.wire import message


@pytest.mark.parametrize(
    ("op", "level"),
    [
        (ops.assoc_add(1, "likes", 2), 0),
        (ops.assoc_add(1, "likes", 2, if_absent=True), 1),
        (ops.obj_update(1, increment={"coins": 1}), 1),
        (ops.assoc_update(1, "likes", 2), 1),
        (ops.commit(ops.assoc_add(1, "likes", 2)), 1),
        (ops.obj_lookup("user", "handle", "mink"), 1),
        (ops.query(Query().range("it", "likes", ids=[1])), 0),
        (ops.query(Query().lookup("it", "user", "handle", ["mink"])), 1),
        (ops.obj_delete(1, purge=True), 2),
        (ops.commit(ops.obj_delete(1, purge=True)), 2),
        (ops.assoc_range(1, "likes", oldest_first=True), 2),
        (ops.query(Query().range("it", "likes", ids=[1], oldest_first=True)), 2),
    ],
)
def test_a_newer_field_is_sent_only_once_the_cluster_has_its_level(op, level):
    routes = message("GetRoutesResponse")()

    class Follower(grpc.GenericRpcHandler):
        def service(self, call):
            def answer(_, context):
                if not call.method.endswith("GetRoutes"):
                    context.abort(grpc.StatusCode.UNIMPLEMENTED, "it was sent")
                return routes.SerializeToString()

            return grpc.unary_unary_rpc_method_handler(answer)

    server = grpc.server(ThreadPoolExecutor(1), [Follower()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with Client(f"127.0.0.1:{port}", timeout=60, peer_timeout=60) as tao:
        for routes.feature_level in range(3):
            with pytest.raises(TaoError) as error:
                tao.run(op)
            assert (error.value.reason == "NOT_UPGRADED") == (routes.feature_level < level)
    server.stop(None).wait()
