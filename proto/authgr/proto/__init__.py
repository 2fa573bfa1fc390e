"""The wire format and its typed client. Nothing here needs torch."""

from authgr.proto.client import AsyncClient, Client, RankerError
from authgr.proto.v1.ranker_pb2 import Candidate, GenerateResponse, RankResponse

__all__ = ["AsyncClient", "Candidate", "Client", "GenerateResponse", "RankResponse", "RankerError"]
