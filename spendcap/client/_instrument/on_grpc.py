"""gRPC, which Google's older SDKs and xAI's use. A channel to a provider is refused."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import grpc

from spendcap.client._instrument.meter import Hook, meter_for
from spendcap.errors import UnmeteredError


def _refusing(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def secure_channel(target: str, *args: Any, **kwargs: Any) -> Any:
        host = target.rpartition("/")[2].partition(":")[0]  # as in dns:///host:443
        if meter_for("POST", f"https://{host}/", ()):
            raise UnmeteredError(
                f"calls to {host} cost money, and cannot be metered through gRPC. Use the "
                "provider's REST API, or name the host in instrument(ignore=[...])."
            )
        return original(target, *args, **kwargs)

    return secure_channel


def hooks() -> list[Hook]:
    return [(module, "secure_channel", _refusing) for module in (grpc, grpc.aio)]
