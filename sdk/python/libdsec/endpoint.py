"""Where the server is, its key, and whether a proxy stands in between."""

import ipaddress
import json
import os
import re
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from .errors import RequestError

DEFAULT_STATE_DIR = Path("/var/lib/dsec")


@dataclass(frozen=True)
class Endpoint:
    urls: tuple[str, ...]
    api_key: str = field(repr=False)
    project: str | None = None
    direct: bool = False


def find_endpoint(
    url: str | Sequence[str] | None, api_key: str | None, state_dir: str | os.PathLike[str] | None
) -> Endpoint:
    """Arguments win over the environment, and that over the default state directory."""
    if state_dir is None:
        url = url or os.environ.get("DSEC_URL")
        api_key = api_key or os.environ.get("DSEC_API_KEY")
    if url and api_key:
        return Endpoint(_parse_urls(url), api_key)

    local = _read_client_file(Path(state_dir or DEFAULT_STATE_DIR) / "client.json")
    urls = _parse_urls(url) if url else local.urls
    if not api_key and urls != local.urls:
        # The local server's key is never shown to another server.
        raise RequestError("not_configured", f"no key for {urls[0]}; set DSEC_API_KEY")
    return Endpoint(urls, api_key or local.api_key)


def find_project(given: str | None) -> str | None:
    """An empty name is the key's own project, whatever the environment says."""
    project = os.environ.get("DSEC_PROJECT", "") if given is None else given
    if not re.fullmatch("[!-~]*", project):  # It goes into a header.
        raise RequestError("not_configured", f"{project!r} is not the name of a project")
    return project or None


def proxy_for(url: str) -> str | None:
    """The proxy that the environment names for `url`. Loopback never has one."""
    parts = urlsplit(url)
    if _is_this_machine(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return None
    proxy = urllib.request.getproxies().get(parts.scheme)
    if proxy and "://" not in proxy:
        return f"http://{proxy}"
    return proxy


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _parse_urls(given: str | Sequence[str]) -> tuple[str, ...]:
    pieces = given.split(",") if isinstance(given, str) else given
    urls = tuple(piece.strip().rstrip("/") for piece in pieces)
    for url in urls:
        if not _is_http_url(url):
            message = f'"{url}" is not a URL such as http://127.0.0.1:7420'
            raise RequestError("not_configured", message)
    return urls


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _read_client_file(path: Path) -> Endpoint:
    try:
        fields = json.loads(path.read_bytes())
        return Endpoint(_parse_urls(fields["url"]), fields["api_key"])
    except (OSError, ValueError, KeyError, TypeError) as cause:
        reason = cause.strerror if isinstance(cause, OSError) else "it is malformed"
        raise RequestError(
            "not_configured",
            f'cannot read {path} ({reason}); start "dsec serve", or set DSEC_URL and DSEC_API_KEY',
        ) from None
