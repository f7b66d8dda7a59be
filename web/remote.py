"""The second listener, which `[web]` asks for. The one on loopback stays, for the command line."""

from typing import Any

from twisted.internet.defer import Deferred, DeferredLock
from twisted.internet.error import CannotListenError

from loops_agent.agent import Agent
from loops_agent.errors import AgentError, cause
from loops_agent.web.settings import WebSettings, split_address


class RemoteAccess:
    """Follows the configuration. If it cannot listen, a notice says why."""

    def __init__(self, agent: Agent, site: Any) -> None:
        self._agent, self._site = agent, site
        self._settings = WebSettings()
        self._port: Any = None
        self._turn = DeferredLock()

    def start(self) -> None:
        self._agent.config_listeners.append(self._follow)
        self._follow()

    def stop(self) -> Deferred[None]:
        self._agent.config_listeners.remove(self._follow)
        return self._turn.run(self._apply, WebSettings())

    def _follow(self) -> None:
        self._turn.run(self._apply, self._agent.config.section(WebSettings))

    async def _apply(self, settings: WebSettings) -> None:
        if settings == self._settings and (self._port or not settings.listen):
            return
        port, self._port, self._settings, notice = self._port, None, settings, None
        if port:
            await port.stopListening()
        try:
            self._port = self._listen(settings) if settings.listen else None
        except AgentError as error:
            notice = f"The agent cannot listen on {settings.listen}. {error}"
        self._agent.notices.set("remote access", notice)

    def _listen(self, settings: WebSettings) -> Any:
        reactor, (host, port) = self._agent.reactor, split_address(settings.listen)
        try:
            if settings.certificate:
                return reactor.listenSSL(port, self._site, self._tls(settings), interface=host)
            return reactor.listenTCP(port, self._site, interface=host)
        except CannotListenError as error:
            raise AgentError(f"{cause(error.socketError)}.") from error

    def _tls(self, settings: WebSettings) -> Any:
        from OpenSSL import SSL
        from twisted.internet.ssl import CertificateOptions

        options, resolve = CertificateOptions(), self._agent.home.resolve
        context = options.getContext()
        try:
            context.set_passwd_cb(lambda *_: b"")  # else OpenSSL would ask on the terminal
            context.use_certificate_chain_file(resolve(settings.certificate))
            context.use_privatekey_file(resolve(settings.key or settings.certificate))
            context.check_privatekey()
        except SSL.Error as error:
            raise AgentError(
                "The certificate and its key must be readable PEM files that belong together, without a passphrase."
            ) from error
        return options
