"""Which requests are free, and which format the others are in. Any host may have any route."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from spendcap.metering import Json
from spendcap.metering.formats.base import Format, Headers
from spendcap.metering.formats.bedrock import Converse, Invoke, InvokedMessages
from spendcap.metering.formats.chat import Chat
from spendcap.metering.formats.gemini import Gemini, GeminiEmbeddings
from spendcap.metering.formats.judge import Judge
from spendcap.metering.formats.media import Images, Speech, Transcription
from spendcap.metering.formats.messages import Messages
from spendcap.metering.formats.openai import Embeddings
from spendcap.metering.formats.responses import Compaction, Responses

_AZURE = r"(?:/deployments/(?P<model>[^/]+))?"
_INVOKE = r"/invoke(?:-with-response-stream)?"
_PATHS: dict[str, type[Format]] = {
    _AZURE + "/chat/completions": Chat,
    "/responses": Responses,
    "/v1/messages": Messages,
    _AZURE + "/embeddings": Embeddings,
    "/responses/compact": Compaction,
    _AZURE + "/images/(?:generations|edits)": Images,
    _AZURE + "/audio/speech": Speech,
    _AZURE + "/audio/(?:transcriptions|translations)": Transcription,
    "/anthropic/models/(?P<model>[^/:]+):(?:rawPredict|streamRawPredict)": Messages,
    "/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):(?:streamG|g)enerateContent": Gemini,
    "/models/(?P<model>[^/:]+):(?:embedContent|batchEmbedContents)": GeminiEmbeddings,
    "/models/(?P<model>(?:text|gemini)-[^/:]*embedding[^/:]*):predict": GeminiEmbeddings,
    "/model/(?P<model>.+)/converse(?:-stream)?": Converse,
    r"/model/(?P<model>.*anthropic\..+)" + _INVOKE: InvokedMessages,
    "/model/(?P<model>.+)" + _INVOKE: Invoke,
    "/v1/systemone": Judge,
}
_ROUTES = [(re.compile(f"{path}/*$"), kind) for path, kind in _PATHS.items()]
# Of an ARN, only these two kinds say which model it is.
_ARN = re.compile(r"^arn:[^/]*:(?:foundation-model|inference-profile)/")

_COUNTING = re.compile(
    r"(/messages/count_tokens|/responses/input_tokens|/count-tokens(:rawPredict)?"
    r"|:(count|compute)Tokens)$"
)
_OTHER_FREE_POSTS = re.compile(
    r"(/moderations|/oauth2?/token|/[^/]+[/:]cancel|/(v1|v1beta|openai)/(files"
    r"|uploads(/[^/]+/(parts|complete))?|conversations(/[^/]+(/items)?)?))$"
)
_MODELS = re.compile(r"/(v\d\w*|openai)/models$|^/models$")


class Route(NamedTuple):
    format: type[Format]
    model: str | None  # if the path names it


@lru_cache(maxsize=256)
def route_of(method: str, path: str) -> Route | None:
    """None for a request that is free, or that cannot be metered."""
    if method == "POST" and not _COUNTING.search(path):
        for pattern, kind in _ROUTES:
            if found := pattern.search(path):
                model = found.groupdict().get("model")
                return Route(kind, model and _ARN.sub("", unquote(model)))
    return None


def is_free(method: str, path: str, headers: Headers) -> bool:
    if method in ("GET", "HEAD", "OPTIONS", "DELETE"):
        return "upgrade" not in headers  # A WebSocket starts as a GET.
    return method == "POST" and bool(_COUNTING.search(path) or _OTHER_FREE_POSTS.search(path))


def counts_tokens(method: str, path: str) -> bool:
    return method == "POST" and bool(_COUNTING.search(path))


def lists_models(method: str, path: str) -> bool:
    return method == "GET" and bool(_MODELS.search(path))


def error_body(path: str, status: int, message: str, more: Json) -> Json:
    """An error of spendcap's own, in the shape that the SDKs of this route read."""
    metered = path.removesuffix("/count_tokens").replace(":countTokens", ":generateContent")
    route = route_of("POST", metered)
    return (route.format if route else Format).error(status, message, more)
