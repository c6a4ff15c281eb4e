"""Clients for a store that is given by URL. Credentials and endpoint come from the environment."""

import os
from datetime import timedelta
from typing import Any

import obstore.store

_SCHEMES = ("s3", "gs", "az", "file")
# obstore's own settings would try for three minutes before they report a store that is down.
_CONNECT_TIMEOUT = timedelta(seconds=2)
_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=8)}

# How long a bucket may stay silent. A write gets longer: the wait includes sending its data, and
# it cannot be tried again after a timeout.
READ_TIMEOUT, WRITE_TIMEOUT = timedelta(seconds=5), timedelta(minutes=1)


def open_bucket(url: str, timeout: timedelta) -> obstore.store.ObjectStore:
    scheme = url.partition("://")[0]
    if scheme not in _SCHEMES:
        raise ValueError("give a folder, or a URL such as s3://bucket/prefix.")
    if scheme == "file":
        return obstore.store.from_url(url)
    options: Any = {
        "connect_timeout": _CONNECT_TIMEOUT,
        "read_timeout": timeout,
        "timeout": "1h",  # For a whole request, which may download the largest file.
        # Once it is given any of these options, obstore reads none of them from the environment.
        "allow_http": os.environ.get("AWS_ALLOW_HTTP", "false"),
    }
    # Some providers of S3 lack its bulk deletes.
    config: Any = {"disable_bulk_delete": True} if scheme == "s3" else {}
    return obstore.store.from_url(url, client_options=options, retry_config=_RETRIES, **config)
