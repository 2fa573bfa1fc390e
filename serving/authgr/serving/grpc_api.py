"""The gRPC transport, with health checks and reflection."""

from typing import Any, NoReturn

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from authgr.proto.v1 import ranker_pb2 as pb
from authgr.proto.v1 import ranker_pb2_grpc
from authgr.serving.errors import CallError
from authgr.serving.messages import MESSAGE_BYTES, Call, Candidates, check_count
from authgr.serving.service import Service

SERVICE = pb.DESCRIPTOR.services_by_name["Ranker"].full_name

_OPTIONS = [
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.max_connection_age_ms", 300_000),  # clients then look the name up and find new replicas
]

Context = grpc.aio.ServicerContext[Any, Any]


class Ranker(ranker_pb2_grpc.RankerServicer):
    def __init__(self, service: Service) -> None:
        self._service = service

    async def Rank(self, request: pb.RankRequest, context: Context) -> pb.RankResponse:
        try:
            self._authorise(context)
            check_count(len(request.candidates))
            items = list(request.candidates)
            candidates = Candidates(
                [item.url for item in items],
                [item.score or (0.0 if item.HasField("score") else None) for item in items],
                [item.id for item in items],
            )
            call = Call(
                request.query, request.user_id, request.request_id, context.time_remaining()
            )
            reply: Any = await self._service.rank(call, candidates)
        except CallError as error:
            await self._refuse(context, error)
        context.set_trailing_metadata((("authgr-source", call.source),))
        return pb.RankResponse(**reply)

    async def Generate(self, request: pb.GenerateRequest, context: Context) -> pb.GenerateResponse:
        try:
            self._authorise(context)
            call = Call(request.query, request.user_id, timeout=context.time_remaining())
            reply: Any = await self._service.generate(call)
        except CallError as error:
            await self._refuse(context, error)
        return pb.GenerateResponse(**reply)

    def _authorise(self, context: Context) -> None:
        self._service.authorise(
            str(dict(context.invocation_metadata() or ()).get("authorization", ""))
        )

    async def _refuse(self, context: Context, error: CallError) -> NoReturn:
        self._service.metrics.refused.labels(error.code.name).inc()
        await context.abort(error.code, str(error))


class GrpcServer:
    def __init__(self, service: Service, address: str) -> None:
        config = service.deployment.config
        self._server = grpc.aio.server(options=_OPTIONS)
        self._health = health.aio.HealthServicer()
        ranker_pb2_grpc.add_RankerServicer_to_server(Ranker(service), self._server)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)
        if config.tls_cert and config.tls_key:
            pair = (config.tls_key.read_bytes(), config.tls_cert.read_bytes())
            self.port = self._server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            self.port = self._server.add_insecure_port(address)

    async def start(self) -> None:
        await self.set_ready(True)
        await self._server.start()

    async def set_ready(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in (health.OVERALL_HEALTH, SERVICE):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        await self._server.stop(grace)
