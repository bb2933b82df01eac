"""Who may use the server."""

import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from wootz.serve._errors import ApiError


class Access:
    def __init__(self, key: str, host: str) -> None:
        """Without a `key`, the server must listen on loopback, under the name `host`."""
        self._digest = _digest(key.encode()) if key else None
        self._own_names = {"localhost", host.lower()}

    def check(self, path: str, headers: Headers) -> None:
        if self._digest is None:
            self._refuse_web_pages(headers)
        elif path != "/health":
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(_digest(key.strip().encode("latin-1")), self._digest)
            if not is_right or scheme.lower() != "bearer":
                raise ApiError(
                    401,
                    "the API key is wrong or missing; send it as 'Authorization: Bearer KEY'",
                    code="invalid_api_key",
                    headers={"WWW-Authenticate": "Bearer"},
                )

    def _refuse_web_pages(self, headers: Headers) -> None:
        """Any page can reach loopback through its reader's browser, but cannot forge these headers.

        Host gives away a page whose own name has been made to resolve to this machine.
        """
        for name, prefix in (("Host", "//"), ("Origin", "")):
            if name in headers and not self._is_local(prefix + headers[name]):
                raise ApiError(
                    403,
                    f"the {name} header names '{headers[name]}', and without WOOTZ_API_KEY "
                    "the server answers only to localhost",
                )

    def _is_local(self, url: str) -> bool:
        try:
            name = urlsplit(url).hostname or ""
            return name in self._own_names or ipaddress.ip_address(name).is_loopback
        except ValueError:
            return False


def _digest(key: bytes) -> bytes:
    """Digests have one length, so that comparing them does not give away the key's."""
    return hashlib.sha256(key).digest()
