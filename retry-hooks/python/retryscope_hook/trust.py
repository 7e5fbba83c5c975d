"""Has TLS clients trust the authority of `inject`'s responder, whichever others they were given."""

from __future__ import annotations

from .patching import wrap
from .start import AUTHORITY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def patch_ssl(module: Any) -> None:
    def trust(context: Any, *args: Any, **kwargs: Any) -> None:
        if context.protocol != module.PROTOCOL_TLS_SERVER and not kwargs.get("server_side"):
            context.load_verify_locations(AUTHORITY)

    wrap(module.SSLContext, "wrap_socket", trust)
    wrap(module.SSLContext, "wrap_bio", trust)
