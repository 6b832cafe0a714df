"""What a browser is never sent: the model's request, credentials, `app:` state, errors' text."""

from typing import Any

import msgspec

from ...schema.codec import encode
from ...schema.dialects.remainder import KEY as REMAINDER
from ...schema.record import RawRecord
from ...schema.state import scope_of

# adk-rust repeats the request under `gcp.vertex.agent.llm_request`, and a remainder can hold it.
_HIDDEN_ENDINGS = (
    "llm_request",
    "llmRequest",
    "requestedAuthConfigs",
    "requested_auth_configs",
    REMAINDER,
    # google-adk's Google Cloud tools keep refresh tokens and client secrets in state, as text.
    "_token_cache",
)
_STATES = ("state", "state_delta", "stateDelta")
_CREDENTIAL_TOOL = "adk_request_credential"
# google-adk also keeps an `AuthCredential` in state, under a key of the app's choosing.
_CREDENTIAL_TYPES = ("auth_type", "authType")
_CREDENTIAL_SECRETS = ("api_key", "apiKey", "http", "oauth2", "service_account", "serviceAccount")

_SIGNS = [
    each.encode()
    for each in (
        *_HIDDEN_ENDINGS,
        *_CREDENTIAL_TYPES,
        _CREDENTIAL_TOOL,
        '"app:',
        '"error_message":',
        '"worker":',
        '"trace":',
    )
]


def redact(data: bytes) -> bytes:
    """Any JSON that turnlog encoded, as a browser may see it. Most passes undecoded."""
    for sign in _SIGNS:
        if sign in data:
            return encode(_cleaned(msgspec.json.decode(data)))
    return data


def redacted(record: RawRecord) -> RawRecord:
    """The record as a browser may see it, worked out once for all its viewers."""
    return record.once(_changed) or record


def _changed(record: RawRecord) -> RawRecord | None:
    data = redact(record.data)
    return None if data is record.data else RawRecord(data)


def _cleaned(value: Any, name: str = "") -> Any:
    if type(value) is list:
        if name == "removed_keys":
            value = [key for key in value if scope_of(str(key)) != "app"]
        return [_cleaned(item) for item in value]
    if type(value) is not dict:
        return value
    if value.get("name") == _CREDENTIAL_TOOL:
        return {key: value[key] for key in ("name", "call_id") if key in value}
    if _is_run(value) and value["status"] == "failed" and "error" in value:
        value["error"] = str(value["error"]).partition(": ")[0]  # The exception's type.
    return {key: _cleaned(item, key) for key, item in value.items() if _shown(key, value, name)}


def _shown(key: str, holder: dict[str, Any], holder_name: str) -> bool:
    return not (
        key.endswith(_HIDDEN_ENDINGS)
        or (holder_name in _STATES and scope_of(key) == "app")
        or (key in _CREDENTIAL_SECRETS and any(each in holder for each in _CREDENTIAL_TYPES))
        # An exception may quote a secret, and google-adk's events for them look like any other's.
        or (key == "error_message" and "error_code" in holder and "author" in holder)
        # A run names its worker's host, and the trace of the server that submitted it.
        or (key in ("worker", "trace") and _is_run(holder))
    )


def _is_run(value: dict[str, Any]) -> bool:
    return "invocation_id" in value and "status" in value
