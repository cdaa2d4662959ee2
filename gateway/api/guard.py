"""The door: who is calling, whether they may, and the record of it."""

import asyncio
import contextlib
import functools
import ipaddress
import logging
import os
import socket
import ssl
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from aiohttp import web

from gateway.config.settings import Config
from gateway.errors import GatewayError
from gateway.jobs.owners import user_name
from gateway.schedd.queue import Schedd
from gateway.security import handshake, sessions, tokens, trust
from gateway.security.access import Access, Forbidden, Identity, Origin, Rules, Unidentified
from gateway.security.accounts import job_account
from gateway.security.limits import RateLimit
from gateway.transfer.relay import abort

audit_log = logging.getLogger("audit")
NOBODY = Identity("", "", scopes=frozenset())
STEWARDS_NEED = (Access.STEWARD, Access.READ)
STEWARD_RATE_FACTOR = 20  # A steward speaks for many jobs, but is its owner's program all the same.
REFUSALS = (401, 403, 429)
REFUSALS_RECORDED = 10  # A second, for each address.


class TooMany(GatewayError):
    pass


@dataclass(frozen=True)
class Caller:
    identity: Identity
    origin: Origin
    local: bool  # On the Unix socket.


class Guard:
    def __init__(self, schedd: Schedd, shared: bool) -> None:
        self._schedd, self.shared, self._account = schedd, shared, user_name(os.getuid())
        self._refusals = RateLimit(REFUSALS_RECORDED)
        self._in_progress: dict[asyncio.Transport, Identity] = {}
        self.configure(schedd.config)

    def configure(self, config: Config) -> None:
        """All of it or, if a setting is bad, none."""
        federation = None
        if config.get("CERTIFICATE_MAPFILE"):
            from gateway.security.federation import Federation  # Most gateways need none of its libraries.

            federation = Federation(config)
        self._rules, rate = Rules(config), config.number("MAX_REQUESTS_PER_SECOND")
        self._federation = federation
        self._rate, self._steward_rate = RateLimit(rate), RateLimit(rate * STEWARD_RATE_FACTOR)
        self._here = Origin("127.0.0.1", ("localhost", socket.gethostname()))

    async def identify(self, request: web.Request) -> Caller:
        if request.transport is None:
            raise ConnectionError
        if (peer := request.transport.get_extra_info("socket")).family == socket.AF_UNIX:
            _, uid, _ = struct.unpack("3I", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            return Caller(Identity(user_name(uid), "FS"), self._here, local=True)
        connection, address = request.transport.get_extra_info("ssl_object"), _address(request)
        by_browser = (
            connection is None or sessions.HEADER in request.headers
        )  # A plain port is for them alone.
        identity = await (self._resume(request) if by_browser else self._prove(request, connection))
        names = await asyncio.to_thread(_confirmed_names, address) if self._rules.use_host_names else ()
        return Caller(identity, Origin(address, names), local=False)

    def require(self, caller: Caller, access: Access) -> None:
        if objection := self._objection(caller, access):
            raise Forbidden(f"not authorised: {objection}")

    def allows(self, caller: Caller, access: Access) -> bool:
        return self._objection(caller, access) is None

    def charge(self, caller: Caller, access: Access) -> None:
        limit = self._steward_rate if access in (Access.STEWARD, Access.WORKER) else self._rate
        if not self._trusted(caller.identity) and not limit.admits(caller.identity.user):
            raise TooMany(
                f"{caller.identity.user} is over {limit.rate:g} requests a second (MAX_REQUESTS_PER_SECOND)."
            )

    @contextlib.contextmanager
    def serving(self, request: web.Request, caller: Caller) -> Iterator[None]:
        if (transport := request.transport) is None:
            raise ConnectionError
        self._in_progress[transport] = caller.identity
        try:
            yield
        finally:
            self._in_progress.pop(transport, None)

    def cut_off(self, token: str, sparing: Identity) -> None:
        """End the streams and waits that a revoked token opened."""
        for transport, identity in self._in_progress.items():
            if (identity.method, identity.credential) == ("TOKEN", token) and identity is not sparing:
                abort(transport)

    def record(self, request: web.Request, who: Identity, status: int, details: dict[str, object]) -> None:
        if status in REFUSALS and not self._refusals.admits((request.remote, who.user)):
            return
        entry = {"user": who.user, "by": who.method, "credential": who.credential}
        entry |= {"from": request.remote or "socket", "request": f"{request.method} {request.path[:200]}"}
        audit_log.info("%s", msgspec.json.encode({**entry, "status": status, **details}).decode())

    def check_owner(self, user: str) -> None:
        """Raises unless `user` can have jobs, and so a steward."""
        if self.shared:
            job_account(user, os.getuid())

    def most_jobs(self, caller: Caller) -> int:
        """How many jobs the caller may have in the queue; 0 for any number. Raises if they can own none."""
        self.check_owner(caller.identity.user)
        return 0 if self._trusted(caller.identity) else self._schedd.config.integer("MAX_JOBS_PER_OWNER")

    def _trusted(self, who: Identity) -> bool:
        return who.method in ("FS", "TOKEN") and who.user in (self._account, self.shared and "root")

    def _objection(self, caller: Caller, access: Access) -> str | None:
        who = caller.identity
        if access is Access.NOBODY:
            return "this route does not say who may use it, so nobody may."
        if caller.local and self._trusted(who):
            return None
        # An owner's steward must see their jobs to the end, even if they may only call from elsewhere.
        if caller.local and self.shared and who.user in self._schedd.roster and access in STEWARDS_NEED:
            return None
        if access is Access.STEWARD:
            return "this is for the steward of someone who has jobs, on the gateway's own host."
        objection = self._rules.objection(access, who, caller.origin, self._trusted(who))
        owning = caller.local or (access is Access.WRITE and not objection)
        if owning and not self.shared and who.user != self._account:
            return f"this is {self._account}'s personal gateway. Set GW_HOME to a folder of your own."
        return objection

    async def _resume(self, request: web.Request) -> Identity:
        sessions.check_origin(request.headers.get("Origin"), request.scheme, request.host)
        cookie = request.cookies.get(sessions.cookie_name(request.host), "")
        session = sessions.Session(cookie, request.headers.get(sessions.HEADER, ""))
        return (await self._schedd.store.read(lambda db: sessions.resume(db, session))).identity()

    async def _prove(self, request: web.Request, connection: ssl.SSLObject) -> Identity:
        scheme, _, bearer = request.headers.get("Authorization", "").strip().partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" and bearer.isascii() else ""
        if bearer.startswith(trust.PREFIX):
            token = await self._schedd.store.read(lambda db: tokens.verify(db, bearer))
            if token.single_use and not token.used:
                await self._schedd.store.write(lambda db: tokens.spend(db, bearer))
            return token.identity()
        if self._federation and bearer:
            return await self._federation.by_token(bearer)
        if self._federation and (chain := handshake.verified_chain(connection)):
            return await self._federation.by_certificate(chain)
        if bearer:
            raise Unidentified("unmapped: this gateway takes only its own tokens, from `gw token create`.")
        raise Unidentified(
            "no credential that this gateway takes. Put a token in $GW_TOKEN; `gw token create` makes one."
        )


def _address(request: web.Request) -> str:
    address = ipaddress.ip_address((request.remote or "").partition("%")[0])
    return str(getattr(address, "ipv4_mapped", None) or address)


@functools.lru_cache(maxsize=4096)
def _confirmed_names(address: str) -> tuple[str, ...]:
    """Anybody can give their address any name, so a name counts only if it leads back."""
    try:
        name = socket.gethostbyaddr(address)[0]
        return (name,) if any(found[4][0] == address for found in socket.getaddrinfo(name, None)) else ()
    except (OSError, UnicodeError):
        return ()
