"""The routes."""

import time
from typing import Any, TypeVar

import prometheus_client
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from wootz.serve._access import Access
from wootz.serve._embedder import Embedder
from wootz.serve._errors import ApiError, invalid, server_fault
from wootz.serve._generator import Answer, Generator
from wootz.serve._http import (
    EventStream,
    JsonResponse,
    WhileConnected,
    error_response,
    read_json_body,
)
from wootz.serve._metrics import CLIENT_LEFT, Measured
from wootz.serve._models import Models
from wootz.serve._replies import ChatReply, CompletionReply, Reply
from wootz.serve._requests import ChatBody, CompletionBody, EmbeddingBody, GenerationBody, parse

_Model = TypeVar("_Model", Generator, Embedder)
_KINDS = {Generator: "a language model", Embedder: "an embedding model"}


def application(models: Models, access: Access, max_body_bytes: int) -> ASGIApp:
    api = _Api(models, max_body_bytes)
    app = Starlette(
        routes=[
            Route("/v1/chat/completions", api.chat, methods=["POST"]),
            Route("/v1/completions", api.complete, methods=["POST"]),
            Route("/v1/embeddings", api.embed, methods=["POST"]),
            Route("/v1/models", api.list_models),
            Route("/v1/models/{id:path}", api.show_model),
            Route("/health", _health),
            Route("/metrics", _metrics),
        ],
        middleware=[Middleware(_guarded, access)],
        # The last is for the server's own faults, which uvicorn also logs.
        exception_handlers=dict.fromkeys([HTTPException, ClientDisconnect, Exception], _on_error),
    )
    app.router.redirect_slashes = False  # behind a proxy, the redirect would name the wrong URL
    return Measured(app)


class _Api:
    def __init__(self, models: Models, max_body_bytes: int) -> None:
        self._models = models
        self._max_body_bytes = max_body_bytes
        self._created = int(time.time())

    async def chat(self, request: Request) -> Response:
        body = parse(ChatBody, await read_json_body(request, self._max_body_bytes))
        return self._generate(body, ChatReply)

    async def complete(self, request: Request) -> Response:
        body = parse(CompletionBody, await read_json_body(request, self._max_body_bytes))
        return self._generate(body, CompletionReply)

    def _generate(self, body: GenerationBody, kind: type[Reply]) -> Response:
        generator = self._model(body.model, Generator)
        reply = kind(body.model, generator.token_bytes)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            async with generator.answer(body) as answer:
                if body.stream:
                    with_usage = bool(body.stream_options and body.stream_options.include_usage)
                    await _stream(answer, reply, with_usage, EventStream(send))
                else:
                    whole = reply.whole(await answer.read(), answer)
                    await JsonResponse(whole)(scope, receive, send)

        return WhileConnected(respond)

    async def embed(self, request: Request) -> Response:
        body = parse(EmbeddingBody, await read_json_body(request, self._max_body_bytes))
        embedder = self._model(body.model, Embedder)

        async def respond(scope: Scope, receive: Receive, send: Send) -> None:
            await JsonResponse(await embedder.reply(body))(scope, receive, send)

        return WhileConnected(respond)

    async def list_models(self, request: Request) -> Response:
        return JsonResponse({"object": "list", "data": list(map(self._described, self._models))})

    async def show_model(self, request: Request) -> Response:
        self._require(request.path_params["id"])
        return JsonResponse(self._described(request.path_params["id"]))

    def _described(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "wootz"}

    def _require(self, name: str) -> None:
        if name not in self._models:
            message = f"model: there is no '{name}'; the server has {', '.join(self._models)}"
            raise ApiError(404, message, param="model", code="model_not_found")

    def _model(self, name: str, kind: type[_Model]) -> _Model:
        self._require(name)
        model = self._models[name]
        if not isinstance(model, kind):
            raise invalid("model", f"'{name}' is {_KINDS[type(model)]}; this needs {_KINDS[kind]}")
        return model


async def _stream(answer: Answer, reply: Reply, with_usage: bool, events: EventStream) -> None:
    chunks = reply.opening_chunks(len(answer))
    try:
        while True:
            chunks += [chunk for delta in await answer.read() for chunk in reply.chunks(delta)]
            if answer.is_finished:
                break
            await events.write(chunks)
            chunks = []
        if with_usage:
            chunks.append(reply.usage_chunk(answer))
    except ApiError as error:
        if not events.has_started:
            raise
        chunks = [error.body()]
    await events.write(chunks, is_last=True)


async def _health(request: Request) -> Response:
    return JsonResponse({"status": "ok"})


async def _metrics(request: Request) -> Response:
    text = prometheus_client.generate_latest()
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)


def _guarded(app: ASGIApp, access: Access) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            access.check(scope["path"], Headers(scope=scope))
        except ApiError as error:
            await error_response(error)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error_response(error)
    if isinstance(error, HTTPException):  # from the router
        message = f"{error.detail}: {request.method} {request.scope['path']}"
        return error_response(ApiError(error.status_code, message, headers=error.headers))
    if isinstance(error, ClientDisconnect):
        return Response(status_code=CLIENT_LEFT)
    return error_response(server_fault())
