"""The HTTP side of a review. It answers only this machine's browser, and only under the token in its address."""

import json
import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import cattrs
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from dubio._errors import ArgumentError, DubioError
from dubio._review.messages import CardsWanted, ClassRenamed, Decision, Known
from dubio._review.session import Session

_Body = TypeVar("_Body")
_LOOPBACK = "127.0.0.1"
_OWN_NAMES = (_LOOPBACK, "localhost", "[::1]")
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SIDES = {"small": 360, "large": 1280}


@contextmanager
def serving(session: Session, port: int = 0) -> Iterator[str]:
    """Yields the page's address. Port 0 takes any that is free."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise ArgumentError(f"Cannot listen on port {port}: {error}. Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each answer waits for 40 ms.
    token = secrets.token_urlsafe(24)
    config = uvicorn.Config(_app(session, token), log_config=None, access_log=False, lifespan="off", ws="none")
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
    finally:
        server.should_exit = True
        thread.join()


def _app(session: Session, token: str) -> ASGIApp:
    def page(_: Request) -> Response:
        return HTMLResponse(session.page(), headers=_HEADERS)

    def photo(request: Request) -> Response:
        side = _SIDES.get(request.path_params["size"])
        if not (jpeg := side and session.photo(request.path_params["id"], side)):
            return PlainTextResponse("The run has no such image.", 404, _HEADERS)
        return Response(jpeg, headers=_HEADERS | {"Cache-Control": "private, max-age=3600"}, media_type="image/jpeg")

    routes = [
        Route("/", page),
        Route("/photos/{size}/{id}", photo),
        _call("/state", Known, session.state),
        _call("/cards", CardsWanted, session.cards),
        _call("/checks", Decision, session.record),
        _call("/rename", ClassRenamed, session.rename),
        _call("/learn", Known, session.learn),
    ]
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)])

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope), scope["path"], token)
        await (PlainTextResponse(refusal, 403, _HEADERS) if refusal else app)(scope, receive, send)

    return guarded


def _refusal(headers: Headers, path: str, token: str) -> str:
    """Another site can make a browser ask this server, under that site's own name too. A tunnel changes the port."""
    host = headers.get("host", "")
    name, _, port = host.rpartition(":")
    if (name if port.isdecimal() else host) not in _OWN_NAMES:
        return "Open this page as localhost. From another machine, use an SSH tunnel."
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return "Only the review's own page may ask this."
    if not secrets.compare_digest(path.removeprefix("/").partition("/")[0].encode(errors="replace"), token.encode()):
        return "Open the whole address that `dubio review` printed. It is another at each start."
    return ""


def _call(path: str, kind: type[_Body], answer: Callable[[_Body], object]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            body = cattrs.structure(await request.json(), kind)
        except (ValueError, TypeError, RecursionError, cattrs.BaseValidationError):
            return PlainTextResponse("This request is not one of the page's. Reload it.", 400, _HEADERS)
        try:
            result = await run_in_threadpool(answer, body)
        except DubioError as error:
            return PlainTextResponse(str(error).encode(errors="backslashreplace"), 409, _HEADERS)
        # Starlette's own JSON cannot hold a file name that is not valid UTF-8.
        return Response(json.dumps(result), headers=_HEADERS, media_type="application/json")

    return Route(path, endpoint, methods=["POST"])
