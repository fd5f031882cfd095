"""This module serves Pulumi's provider protocol to code that works on plain dictionaries."""

import json
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from importlib import metadata
from typing import Any

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime import proto, rpc

from spotwake.errors import SpotwakeError
from spotwake_sandbox.kube import Json, KubeError

Handler = Callable[[Any, Any], Any]


def _rpc(handle: Handler) -> Callable[[Any, Any, Any], Any]:
    @wraps(handle)
    def serve(self: Any, request: Any, context: Any) -> Any:
        try:
            return handle(self, request)
        except (SpotwakeError, KubeError) as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))

    return serve


class Plugin(proto.ResourceProviderServicer, ABC):
    """A plugin is a resource provider. Subclasses check, write and read its resources."""

    sdk: str
    """The plugin must report the version of this Python package."""
    config: Json

    @abstractmethod
    def check(self, kind: str, name: str, old: Json, new: Json) -> Json:
        """Return the inputs, with defaults and generated names."""

    @abstractmethod
    def replaces(self, kind: str, old: Json, new: Json) -> list[str]: ...

    @abstractmethod
    def is_auto_named(self, kind: str, inputs: Json) -> bool: ...

    @abstractmethod
    def preview(self, inputs: Json, outputs: Json) -> Json: ...

    @abstractmethod
    def write(self, kind: str, inputs: Json, outputs: Json) -> tuple[str, Json]:
        """Create the resource, or update it if it has outputs. Return its id and new outputs."""

    @abstractmethod
    def read(self, inputs: Json, outputs: Json) -> tuple[Json, Json] | None:
        """Return the resource's inputs and outputs as they are now."""

    @abstractmethod
    def delete(self, outputs: Json) -> None: ...

    def invoke(self, token: str, arguments: Json) -> Json:
        raise SpotwakeError(f"The sandbox has no stand-in for {token}")

    def config_replaces(self, old: Json, new: Json) -> list[str]:
        return []

    def serve(self) -> None:
        # The engine decides when to stop, and lets operations in flight finish.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        server = grpc.server(ThreadPoolExecutor(32))
        proto.add_ResourceProviderServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        print(port, flush=True)
        server.wait_for_termination()

    @_rpc
    def GetPluginInfo(self, request: Any) -> Any:
        return proto.PluginInfo(version=metadata.version(self.sdk))

    @_rpc
    def CheckConfig(self, request: Any) -> Any:
        return proto.CheckResponse(inputs=request.news)

    @_rpc
    def DiffConfig(self, request: Any) -> Any:
        old, new = _plain(request.olds), _plain(request.news)
        return _difference(old, new, self.config_replaces(old, new), delete_first=False)

    @_rpc
    def Configure(self, request: Any) -> Any:
        self.config = _plain(request.args)
        return proto.ConfigureResponse(supportsPreview=True)

    @_rpc
    def Invoke(self, request: Any) -> Any:
        result: Any = {"return": _struct(self.invoke(request.tok, _plain(request.args)))}
        return proto.InvokeResponse(**result)

    @_rpc
    def Check(self, request: Any) -> Any:
        name = request.urn.split("::")[-1]
        inputs = self.check(_kind(request), name, _plain(request.olds), _plain(request.news))
        return proto.CheckResponse(inputs=_struct(inputs))

    @_rpc
    def Diff(self, request: Any) -> Any:
        kind, old, new = _kind(request), _plain(request.old_inputs), _plain(request.news)
        delete_first = not self.is_auto_named(kind, new)
        return _difference(old, new, self.replaces(kind, old, new), delete_first)

    @_rpc
    def Create(self, request: Any) -> Any:
        inputs = _plain(request.properties)
        if request.preview:
            return proto.CreateResponse(properties=_struct(self.preview(inputs, {})))
        resource_id, outputs = self.write(_kind(request), inputs, {})
        return proto.CreateResponse(id=resource_id, properties=_struct(outputs))

    @_rpc
    def Update(self, request: Any) -> Any:
        inputs, outputs = _plain(request.news), _plain(request.olds)
        if request.preview:
            return proto.UpdateResponse(properties=_struct(self.preview(inputs, outputs)))
        _, outputs = self.write(_kind(request), inputs, outputs)
        return proto.UpdateResponse(properties=_struct(outputs))

    @_rpc
    def Read(self, request: Any) -> Any:
        found = self.read(_plain(request.inputs), _plain(request.properties))
        if found is None:
            return proto.ReadResponse()
        inputs, outputs = map(_struct, found)
        return proto.ReadResponse(id=request.id, inputs=inputs, properties=outputs)

    @_rpc
    def Delete(self, request: Any) -> Any:
        self.delete(_plain(request.properties))
        return empty_pb2.Empty()

    @_rpc
    def Cancel(self, request: Any) -> Any:
        return empty_pb2.Empty()


def _kind(request: Any) -> str:
    return str(request.urn.split("::")[2].split("$")[-1])


def _difference(old: Json, new: Json, replaces: list[str], delete_first: bool) -> Any:
    changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    return proto.DiffResponse(
        changes=proto.DiffResponse.DIFF_SOME if changed else proto.DiffResponse.DIFF_NONE,
        diffs=changed,
        replaces=replaces,
        deleteBeforeReplace=delete_first,
    )


def _plain(struct: Any) -> Json:
    """Unwrap secrets, and turn back into ints the whole numbers that protobuf made floats."""
    plain: Json = json.loads(
        json_format.MessageToJson(struct),
        parse_float=lambda text: int(float(text)) if float(text).is_integer() else float(text),
        object_hook=lambda item: item["value"] if rpc.is_rpc_secret(item) else item,
    )
    return plain


def _struct(value: Json) -> Any:
    struct = struct_pb2.Struct()
    struct.update(value)
    return struct
