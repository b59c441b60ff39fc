"""Why a call failed."""

from collections.abc import Mapping

import grpc
from google.rpc import error_details_pb2, status_pb2

from .wire import Message

_CODES = {code.value[0]: code for code in grpc.StatusCode}
_IN_DOUBT = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNKNOWN,
}


class TaoError(Exception):
    """A call that failed, after any retries. Act on `reason`, such as "NOT_UNIQUE"."""

    def __init__(
        self,
        message: str,
        reason: str = "UNREACHABLE",
        code: grpc.StatusCode = grpc.StatusCode.UNAVAILABLE,
        metadata: Mapping[str, str] | None = None,
        retry_after: float = 0,
    ) -> None:
        super().__init__(message)
        self.reason, self.code, self.retry_after = reason, code, retry_after
        self.metadata = dict(metadata or {})

    @property
    def is_in_doubt(self) -> bool:
        """Whether a write may have happened all the same."""
        return self.code in _IN_DOUBT

    @property
    def is_retryable(self) -> bool:
        return self.is_in_doubt or self.reason == "OVERLOADED"

    @property
    def field(self) -> str | None:
        """The unique field whose value is taken, if that is the cause."""
        return self.metadata.get("field")

    @property
    def condition(self) -> int | None:
        """The index of the commit's condition that is at fault, if one is."""
        return int(self.metadata["condition"]) if "condition" in self.metadata else None

    @property
    def write(self) -> int | None:
        """The index of the commit's write that is at fault, if one is."""
        return int(self.metadata["write"]) if "write" in self.metadata else None


def expired() -> TaoError:
    return TaoError("the call's time ran out", "EXPIRED", grpc.StatusCode.DEADLINE_EXCEEDED)


def from_outcome(error: Message) -> TaoError:
    code = _CODES.get(error.code, grpc.StatusCode.UNKNOWN)
    wait = error.retry_after.ToNanoseconds() / 1e9
    return TaoError(error.message, error.reason, code, error.metadata, wait)


def from_status(status: grpc.aio.AioRpcError) -> TaoError:
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    encoded = status.trailing_metadata().get("grpc-status-details-bin")
    if isinstance(encoded, bytes):
        for detail in status_pb2.Status.FromString(encoded).details:
            _ = detail.Unpack(info) or detail.Unpack(retry)
    message, code = status.details() or "", status.code()
    if info.reason:
        wait = retry.retry_delay.ToNanoseconds() / 1e9
        return TaoError(message, info.reason, code, info.metadata, wait)
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return expired()
    if code == grpc.StatusCode.OUT_OF_RANGE:
        return TaoError(message, "OVER_LIMIT", code)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        return TaoError("the server is no follower, or is of an older release", "OTHER", code)
    return TaoError(f"cannot reach the follower: {message}")
