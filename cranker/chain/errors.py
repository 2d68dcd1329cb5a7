"""Everything that a call to a node or a block engine can raise. No message holds a URL."""


class ChainError(Exception):
    """A call brought no usable answer."""

    result = "unavailable"  # how the call is counted
    refusal: "RpcError | None" = None  # of a call that failed everywhere, one endpoint's answer


class Unavailable(ChainError):
    """No endpoint gave an answer. A transaction that was being sent may land all the same."""


class Interrupted(Unavailable):
    """This process was paused during the call, so its failure says nothing of the endpoint."""

    result = "abandoned"


class Busy(Unavailable):
    """The call was not made, since the endpoint is being spared."""


class RateLimited(Unavailable):
    """A rate limit, ours or the endpoint's, stands in the way."""

    result = "rate_limited"

    def __init__(self, message: str, retry_after_s: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class QuotaSpent(RateLimited):
    """The plan's calls for the day or month are used up, which no slower pace will cure."""


class Behind(Unavailable):
    """The node is not at the slot or the blockhash that the call depends on."""

    result = "behind"


class WrongCluster(Unavailable):
    """The endpoint, or every endpoint, belongs to another cluster than the one in use."""


class RpcError(ChainError):
    """The node answered with a JSON-RPC error. `data` is the error's own data field."""

    result = "error"

    def __init__(self, message: str, code: int = 0, data: object = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class TooManyKeys(RpcError):
    """The call lists more addresses or signatures than the plan allows."""

    cap: int | None = None  # if the message names it


class NoBlock(RpcError):
    """The slot was skipped, or its block is too new or too old. The node is not at fault."""


class BadReply(ChainError):
    """A reply is not what the method returns."""

    result = "bad_reply"


class TooLarge(BadReply):
    """A reply is over its stated limit."""
