"""Log in to a host: connect, check its key, and offer ours."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
import paramiko
from paramiko.ssh_exception import IncompatiblePeer

from fabriccheck.collect.diagnose import recognise
from fabriccheck.collect.failures import REMEDIES, Failure, NodeError, failure
from fabriccheck.collect.ssh.engine import Engine
from fabriccheck.collect.ssh.host_keys import OtherKindKnownError, order_algorithms, verify
from fabriccheck.collect.ssh.identities import Keyring
from fabriccheck.collect.ssh.known_hosts import KnownHosts
from fabriccheck.collect.ssh.targets import Target, Trust
from fabriccheck.collect.ssh.wire import Wire

BROKEN = (paramiko.SSHException, EOFError, OSError)
Stage = Callable[[str, str], None]  # is told the status and the detail that a time-out would now have


class _Jump:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.engine: Engine | None = None
        self.failure: Failure | None = None


class Logins:
    """Holds what all the logins share, among it one connection to each jump host."""

    def __init__(self, timeout: float) -> None:
        self.keyring = Keyring(timeout)
        self._timeout = timeout
        self._known: dict[tuple[str, ...], KnownHosts] = {}
        self._jumps: dict[Target, _Jump] = {}
        self._jump_wire = Wire(timeout)
        self._lock = threading.Lock()

    def log_in(self, target: Target, wire: Wire, stage: Stage) -> Engine:
        try:
            engine = self._handshake(target, wire, stage, set())
        except OtherKindKnownError as other:
            engine = self._handshake(target, wire, stage, other.kinds)
        stage("timeout", "the login did not finish")
        self._authenticate(engine, target)
        return engine

    def close(self) -> None:
        self._jump_wire.cut()
        self.keyring.close()

    def _handshake(self, target: Target, wire: Wire, stage: Stage, kinds: set[str]) -> Engine:
        known = self._known_hosts(target.trust)
        if target.jump:
            sock: object = self._tunnel(target.jump, target, wire, stage)
        else:
            stage("unreachable", f"no connection to port {target.port}")
            sock = wire.connect(target)
        stage("silent", f"port {target.port} took the connection, but SSH did not answer")
        engine = Engine(sock, 2 * self._timeout, lambda offered: order_algorithms(offered, known, target.trust, kinds))
        try:
            engine.start_client()
            verify(engine.get_remote_server_key(), engine.shown_key, known, target.trust, may_ask_again=not kinds)
        except IncompatiblePeer as error:
            raise NodeError(failure("ssh-unsupported", f"paramiko and this server can't agree: {error}")) from error
        except BROKEN as error:
            detail = f"port {target.port} closed the connection before the login"
            raise NodeError(wire.proxy_failure() or failure("dropped", detail, transient=True)) from error
        except OtherKindKnownError:
            engine.hang_up()
            raise
        return engine

    def _known_hosts(self, trust: Trust) -> KnownHosts:
        paths = trust.own_files + trust.system_files
        with self._lock:
            if paths not in self._known:
                self._known[paths] = KnownHosts(paths)
            return self._known[paths]

    def _authenticate(self, engine: Engine, target: Target) -> None:
        offers = self.keyring.offers(target.credentials)
        methods: list[str] = []
        for key in offers or (None,):  # with no key, the server may still let us in, or say what it wants
            try:
                methods = engine.auth_publickey(target.user, key) if key else engine.auth_none(target.user)
            except paramiko.BadAuthenticationType as error:
                methods = list(error.allowed_types)
            except BROKEN:
                methods = []
            if engine.is_authenticated():
                if key:
                    self.keyring.worked(target.credentials, key)
                return
            if not engine.is_active() or (methods and "publickey" not in methods):
                break
        raise NodeError(self._refusal(engine, target, len(offers), methods))

    def _refusal(self, engine: Engine, target: Target, offered: int, methods: list[str]) -> Failure:
        if offered == 1 and not engine.is_active():
            return failure("dropped", "the connection closed during the login", transient=True)
        if methods and "publickey" not in methods:
            detail = f"the server asks {target.user} for {', '.join(methods)}, and paramiko logs in by key alone"
            if set(methods) <= {"password", "keyboard-interactive"}:
                return failure(
                    "auth-failed", detail, "Allow logins by key, or use --transport ssh with a ControlMaster."
                )
            return failure("ssh-unsupported", detail)
        what = f"no key was accepted for {target.user}" if offered else "there is no key to log in with"
        fix = (
            REMEDIES["auth-failed"] + " If plain ssh gets in (GSSAPI, host-based, ControlMaster), use --transport ssh."
        )
        return failure("auth-failed", "; ".join([what, *self.keyring.problems(target.credentials)]), fix)

    def _tunnel(self, jump: Target, target: Target, wire: Wire, stage: Stage) -> paramiko.Channel:
        via = f"jump host {jump.hostname}"
        stage("unreachable", f"{via} did not answer")
        try:
            engine = self._jump_engine(jump)
        except NodeError as error:
            raise NodeError(msgspec.structs.replace(error.failure, detail=f"{via}: {error.failure.detail}")) from error
        stage("unreachable", f"no connection from {via} to port {target.port}")
        try:
            channel = engine.tunnel(target.hostname, target.port)
        except BROKEN as error:
            detail = f"{via} could not connect: {error}"
            if "prohibited" in detail:
                raise NodeError(failure("refused", detail, "Allow TCP forwarding on the jump host.")) from error
            status = known.status if (known := recognise(detail)) else "dropped"
            raise NodeError(failure(status, detail, transient=status == "dropped")) from error
        wire.hold(partial(_close_tunnel, channel))
        return channel

    def _jump_engine(self, target: Target) -> Engine:
        jump = self._jumps.setdefault(target, _Jump())
        with jump.lock:
            if jump.failure:  # a thousand more refused logins would only get us banned
                raise NodeError(jump.failure)
            if jump.engine is None or not jump.engine.is_active():
                try:
                    jump.engine = self._log_in_to_jump(target)
                except NodeError as error:
                    jump.failure = None if error.failure.transient else error.failure
                    raise
            return jump.engine

    def _log_in_to_jump(self, target: Target) -> Engine:
        wire = Wire(self._timeout)
        self._jump_wire.hold(wire.cut)
        watchdog = threading.Timer(self._timeout, wire.cut)
        watchdog.daemon = True
        watchdog.start()
        try:
            return self.log_in(target, wire, lambda status, detail: None)
        except NodeError as error:
            late = wire.is_cut
            wire.cut()
            if late:
                raise NodeError(failure("unreachable", f"no login within {self._timeout:g} s")) from error
            raise
        finally:
            watchdog.cancel()


def _close_tunnel(channel: paramiko.Channel) -> None:
    """In a thread, since it writes to the jump host, which may have frozen."""

    def close() -> None:
        with suppress(*BROKEN):
            channel.close()

    with suppress(RuntimeError):
        threading.Thread(target=close, daemon=True).start()
