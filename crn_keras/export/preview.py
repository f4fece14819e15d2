"""A stand-in for TF Serving's REST interface, to try an export where the server cannot run."""

import asyncio
import contextlib
import logging
import re
import zlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from crn_keras.export import rest_format
from crn_keras.export.foreign_ops import foreign_ops
from crn_keras.export.loaded_version import SIGNATURE, LoadedVersion, versions_in
from crn_keras.export.rest_format import RequestError
from crn_keras.runtime.internals import parse_saved_model

MAX_BODY_BYTES = 32 * 2**20
_POLL_SECONDS = 1.0
_PATH = re.compile(
    r"/v1/models/(?P<name>[^/:]+)(?:/versions/(?P<version>[0-9]{1,18})|/labels/(?P<label>\w+))?"
    r"(?P<action>|/metadata|:predict)"
)
_METHODS = {"": "GET", "/metadata": "GET", ":predict": "POST"}

logger = logging.getLogger(__name__)


class _Served(NamedTuple):
    number: int
    folder: Path
    version: LoadedVersion


def _loaded(number: int, folder: Path) -> _Served:
    """It may be anybody's program, so it is read before any of it runs."""
    saved = parse_saved_model((folder / "saved_model.pb").read_bytes())
    if ops := sorted({op for graph in saved.meta_graphs for op in foreign_ops(graph)}):
        raise ValueError(
            f"'{folder}' is not served: it has ops that no export of crn-keras needs, and that "
            f"could reach files or the network: {', '.join(ops)}."
        )
    return _Served(number, folder, LoadedVersion(folder))


class Preview:
    """Serves the highest version in `base` under `name`, and follows new versions.

    Attributes:
        app: The ASGI application.
    """

    def __init__(self, base: Path, name: str) -> None:
        self.base, self.name = base, name
        if not (versions := versions_in(base)):
            raise ValueError(f"Expected numbered versions in '{base}', found none.")
        self.served = _loaded(max(versions), versions[max(versions)])
        self._ended: set[int] = set()
        self._failure: tuple[int, str] | None = None
        methods = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
        route = Route("/{path:path}", self._respond, methods=methods)
        self.app = Starlette(routes=[route], lifespan=self._following_versions)

    @contextlib.asynccontextmanager
    async def _following_versions(self, app: Starlette) -> AsyncIterator[None]:
        async def follow() -> None:
            while True:
                await asyncio.sleep(_POLL_SECONDS)
                await run_in_threadpool(self._load_highest)

        task = asyncio.create_task(follow())
        yield
        task.cancel()

    def _load_highest(self) -> None:
        number = self.served.number
        try:
            versions = versions_in(self.base)
            number = max(versions, default=number)
            if number != self.served.number:
                # Requests under way keep the old version until they finish.
                old, self.served = self.served, _loaded(number, versions[number])
                self._ended = (self._ended | {old.number}) - {number}
                logger.info("Now serving version %d.", number)
        except Exception as error:  # A broken version must not take down the working one.
            if self._failure != (number, str(error)):
                logger.warning("Version %d does not load: %s", number, error)
            self._failure = (number, str(error))

    async def _respond(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except RequestError as error:
            return JSONResponse({"error": str(error)}, error.status)

    async def _route(self, request: Request) -> Response:
        path = request.scope["path"]
        match = _PATH.fullmatch(path)
        if (
            not match
            or request.scope["query_string"]
            or request.method != _METHODS[match["action"]]
        ):
            status = 400 if path.startswith("/v1/") else 404
            raise RequestError(f"Malformed request: {request.method} {path}", status)
        if match["label"]:
            raise RequestError(f"Unrecognized servable version label: {match['label']}")
        served = self.served
        number = int(match["version"]) if match["version"] else None
        known = {None, served.number} if match["action"] else {None, served.number, *self._ended}
        if match["name"] != self.name or number not in known:
            wanted = (
                f"Latest({match['name']})"
                if number is None
                else f"Specific({match['name']}, {number})"
            )
            raise RequestError(f"Servable not found for request: {wanted}", 404)

        if match["action"] == ":predict":
            reply = await run_in_threadpool(_predict, served.version, await _read_body(request))
            return Response(reply, media_type="application/json")
        if match["action"] == "/metadata":
            return JSONResponse(_metadata(self.name, served))
        numbers = (
            sorted({served.number, *self._ended}, reverse=True) if number is None else [number]
        )
        return JSONResponse({"model_version_status": [_status(n, served) for n in numbers]})


async def _read_body(request: Request) -> bytes:
    too_large = RequestError(f"The request is larger than {MAX_BODY_BYTES} bytes.", 413)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        if request.headers.get("content-encoding") != "gzip":
            return bytes(body)
        decompressor = zlib.decompressobj(16 + zlib.MAX_WBITS)
        text = decompressor.decompress(body, MAX_BODY_BYTES + 1)
    except (ClientDisconnect, zlib.error) as error:
        raise RequestError(f"The request's body is damaged: {error}") from None
    if len(text) > MAX_BODY_BYTES:
        raise too_large
    if not decompressor.eof or decompressor.unused_data:
        raise RequestError("The request's body is not one whole gzip stream.")
    return text


def _predict(version: LoadedVersion, body: bytes) -> str:
    request = rest_format.parse_request(body)
    name = request.get("signature_name") or SIGNATURE
    signatures = version.meta_graph.signature_def
    if name not in signatures or not signatures[name].inputs:
        raise RequestError(f'Serving signature name: "{name}" not found in signature def')
    inputs = rest_format.read_inputs(request, signatures[name].inputs)
    try:
        return rest_format.write_outputs(request, version.run(inputs, name))
    except tf.errors.InvalidArgumentError as error:
        raise RequestError(error.message.strip().splitlines()[-1]) from None


def _status(number: int, served: _Served) -> dict[str, Any]:
    return {
        "version": str(number),
        "state": "AVAILABLE" if number == served.number else "END",
        "status": {"error_code": "OK", "error_message": ""},
    }


def _metadata(name: str, served: _Served) -> dict[str, Any]:
    signatures = {
        key: MessageToDict(
            signature, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )
        for key, signature in served.version.meta_graph.signature_def.items()
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(served.number)},
        "metadata": {"signature_def": {"signature_def": signatures}},
    }
