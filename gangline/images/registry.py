"""Ask a registry about an image, as the OCI distribution specification and Docker's login define.

Only small documents are read here. Apptainer downloads the layers.
"""

import base64
import http.client
import re
import ssl
import urllib.request
from email.message import Message
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from gangline.images import manifests
from gangline.images.errors import ImageError, RegistryDownError
from gangline.images.references import DIGEST, DOCKER_HUB, RegistryImage, is_loopback
from gangline.protocol.executor_messages import RegistryLogin

_TIMEOUT_S = 15
_DOCKER_HUB_API = "registry-1.docker.io"
_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class _Token(msgspec.Struct):
    token: str = ""
    access_token: str = ""


class Registry:
    """The registry of one image. Its methods raise ImageError."""

    def __init__(self, image: RegistryImage, login: RegistryLogin | None) -> None:
        self._image, self._login = image, login
        self._authorization: str | None = None
        self._opener = _opener(image.on_loopback)
        self.plain_http = False
        """It has turned out to lack TLS, which is allowed only on loopback."""

    def digest_of_tag(self) -> str:
        # Docker Hub counts a GET against its limit on pulls, but not a HEAD.
        headers, _ = self._ask("HEAD", "manifests", self._image.tag)
        if re.fullmatch(DIGEST, digest := headers.get("Docker-Content-Digest", "")):
            return digest
        return manifests.digest_of(self._ask("GET", "manifests", self._image.tag)[1])

    def describe(self, digest: str) -> manifests.Description:
        return manifests.describe(
            digest,
            lambda each: self._ask("GET", "manifests", each)[1],
            lambda each: self._ask("GET", "blobs", each)[1],
        )

    def _ask(self, method: str, kind: str, name: str) -> tuple[Message, bytes]:
        path = f"/v2/{self._image.repository}/{kind}/{quote(name, safe=':')}"
        try:
            try:
                return self._ask_registry(method, path)
            except HTTPError as error:
                if error.code != 401 or not self._log_in(error.headers):
                    raise
            return self._ask_registry(method, path)
        except HTTPError as error:
            raise self._refusal(error.code, name) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RegistryDownError(
                f"the image's registry {self._image.registry} cannot be reached: {_cause(error)}"
            ) from None

    def _ask_registry(self, method: str, path: str) -> tuple[Message, bytes]:
        host = _DOCKER_HUB_API if self._image.registry == DOCKER_HUB else self._image.registry
        if not self.plain_http:
            try:
                return self._send(method, f"https://{host}{path}", self._authorization)
            except URLError as error:
                lacks_tls = type(error.reason) is ssl.SSLError
                if not (lacks_tls and self._image.on_loopback):
                    raise
            self.plain_http = True
        return self._send(method, f"http://{host}{path}", self._authorization)

    def _log_in(self, refusal: Message) -> bool:
        """Answer the challenge that came with a 401. Returns whether to ask again."""
        scheme, _, challenge = refusal.get("WWW-Authenticate", "").partition(" ")
        if scheme.lower() == "bearer":
            self._authorization = f"Bearer {self._fetch_token(challenge)}"
        else:
            self._authorization = self._basic_login()
        return self._authorization is not None

    def _fetch_token(self, challenge: str) -> str:
        given = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        query = {"scope": f"repository:{self._image.repository}:pull"}
        if "service" in given:
            query["service"] = given["service"]
        realm = given.get("realm", "")
        url = f"{realm}{'&' if '?' in realm else '?'}{urlencode(query)}"
        answer = msgspec.json.decode(self._send("GET", url, self._basic_login())[1], type=_Token)
        return answer.token or answer.access_token

    def _basic_login(self) -> str | None:
        if not (login := self._login):
            return None
        pair = f"{login.username}:{login.password}".encode(errors="surrogateescape")
        return f"Basic {base64.b64encode(pair).decode()}"

    def _send(self, method: str, url: str, authorization: str | None) -> tuple[Message, bytes]:
        accept = {"Accept": ", ".join(_MANIFEST_TYPES)}
        request = urllib.request.Request(url, headers=accept, method=method)
        if authorization:  # A redirect leads to a store of blobs, which must not get the login.
            request.add_unredirected_header("Authorization", authorization)
        with self._opener.open(request, timeout=_TIMEOUT_S) as response:
            return response.headers, response.read(manifests.MAX_DOCUMENT_BYTES)

    def _refusal(self, status: int, name: str) -> ImageError:
        registry = self._image.registry
        image = f"{self._image.repository}{'@' if ':' in name else ':'}{name[:128]}"
        if status == 404:
            return ImageError(f"the image {image} is not in {registry}; check its name and tag")
        if status not in (401, 403):
            why = "limits how often it is asked" if status == 429 else f"answered HTTP {status}"
            return RegistryDownError(f"the image's registry {registry} {why}")
        # Many registries do not say whether an image exists to someone who may not pull it.
        problem = f"refused the login of {self._login.username}" if self._login else "needs a login"
        return ImageError(
            f"the image's registry {registry} {problem} for {image}; "
            f"check the image's name, and run `docker login {registry}`"
        )


class _PlainHttpOnlyOnLoopback(urllib.request.HTTPHandler):
    """A redirect or a token service's address could otherwise send a login in the clear."""

    def __init__(self, registry_on_loopback: bool) -> None:
        super().__init__()
        self._allowed = registry_on_loopback

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if not (self._allowed and is_loopback(urlsplit(request.full_url).hostname or "")):
            raise URLError("it redirects to plain HTTP")
        return super().http_request(request)


def _opener(on_loopback: bool) -> urllib.request.OpenerDirector:
    """Like urllib's own, but without file: and ftp:."""
    opener = urllib.request.OpenerDirector()
    for handler in (
        urllib.request.ProxyHandler({} if on_loopback else None),
        urllib.request.HTTPSHandler(),
        _PlainHttpOnlyOnLoopback(on_loopback),
        urllib.request.UnknownHandler(),
        urllib.request.HTTPRedirectHandler(),
        urllib.request.HTTPErrorProcessor(),
        urllib.request.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    return opener


def _cause(error: Exception) -> str:
    """Never the answer's own text: a user may have named any server that only we can reach."""
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, OSError):
        return cause.strerror or str(cause)
    return cause if isinstance(cause, str) else "its answer is not a registry's"
