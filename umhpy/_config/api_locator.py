"""How the command line finds the API of a config's gateway, even while the config is broken."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from umhpy._config import last_good
from umhpy._config.files import Files
from umhpy._config.problems import BadConfig
from umhpy._config.yaml.environment import Environment
from umhpy._config.yaml.includes import read_one

#: Files in `data_dir`.
TOKEN_FILE = "token"
URL_FILE = "api-url"
CERTIFICATE_FILE = "api-cert.pem"


class ApiLocation(NamedTuple):
    url: str | None = None
    token: str | None = None
    #: The certificate that the API serves, if it uses TLS.
    certificate: str | None = None


def find(main: Path) -> ApiLocation:
    """Reads the address and token that the running gateway has written to its data folder."""
    for data_dir in last_good.data_dirs(main):
        if url := _text(data_dir / URL_FILE):
            token = _configured_token(main) or _text(data_dir / TOKEN_FILE)
            return ApiLocation(url, token, _text(data_dir / CERTIFICATE_FILE))
    return ApiLocation()


def _configured_token(main: Path) -> str | None:
    with contextlib.suppress(BadConfig, KeyError, TypeError):
        token = read_one(last_good.find(main) or Files(main), main.name, Environment(strict=False))[
            "api"
        ]["token"]
        return token if isinstance(token, str) else None
    return None


def _text(path: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return path.read_text("utf-8").strip()
    return None
