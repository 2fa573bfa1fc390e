"""The Rank service, over gRPC and HTTP."""
