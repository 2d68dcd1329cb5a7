"""An async client for those who open runs and publish models, on `solana`'s `AsyncClient`."""

from cranker.curta.client.client import Client
from cranker.curta.client.errors import ClientError, Declined, NotFound, Refused, RpcError
from cranker.curta.client.publishing import Progress
from cranker.curta.client.quotes import Quote
from cranker.curta.client.spending import Cost

__all__ = [
    "Client",
    "ClientError",
    "Cost",
    "Declined",
    "NotFound",
    "Progress",
    "Quote",
    "Refused",
    "RpcError",
]
