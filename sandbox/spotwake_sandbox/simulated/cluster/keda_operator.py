"""This module installs KEDA's definitions, account and Deployment, as AKS's add-on does."""

import os
from pathlib import Path

import yaml

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Json, Kube, path_of
from spotwake_sandbox.simulated.azure.refusal import RefusalError
from spotwake_sandbox.simulated.cluster.listing import Listing
from spotwake_sandbox.simulated.pods.volumes import service_account_token

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_METADATA = {"name": "keda-operator", "namespace": "kube-system"}
_ACCOUNT = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": _METADATA}
_ONLY_THE_DEPLOYMENT = "/apis/apps/v1/deployments?fieldSelector=metadata.name=keda-operator"
_LABELS = {"app": "keda-operator"}
_DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": _METADATA,
    "spec": {
        # The stand-in plays its pod.
        "replicas": 0,
        "selector": {"matchLabels": _LABELS},
        "template": {
            "metadata": {"labels": _LABELS},
            "spec": {"containers": [{"name": "keda-operator", "image": "keda"}]},
        },
    },
}


class Operator:
    """This plays the operator's pod. `keda_is_strict` picks the harsher of what AKS has done."""

    def __init__(self, kube: Kube, conditions: Conditions) -> None:
        self._kube = kube
        self._conditions = conditions
        self._is_strict: bool | None = None
        self._template: Json | None = None
        self._has_client_id = False
        self.keep_installed()
        for item in (_ACCOUNT, _DEPLOYMENT):
            kube.apply(item)
        self._deployment = Listing(kube, _ONLY_THE_DEPLOYMENT)
        self._token = service_account_token(kube, "kube-system", "keda-operator")

    def keep_installed(self) -> None:
        if self._is_strict != (is_strict := self._conditions.keda_is_strict):
            for definition in _definitions():
                self._kube.apply(_without_default(definition) if is_strict else definition)
            self._is_strict = is_strict

    def restart_if_changed(self) -> None:
        """Restart the pod if its template has changed. Only then does it get the client id."""
        (deployment,) = self._deployment.items()
        if (template := deployment["spec"]["template"]) != self._template:
            annotations = self._kube.get(path_of(_ACCOUNT))["metadata"].get("annotations", {})
            self._has_client_id = "azure.workload.identity/client-id" in annotations
            self._template = template

    def token(self) -> str:
        if self._conditions.keda_is_strict and not self._has_client_id:
            raise RefusalError(400, "Error", "sources must contain at least one TokenCredential")
        return self._token


def _without_default(definition: Json) -> Json:
    """Make the definition list every scaling strategy but the default, as in 2.20.0 and 2.20.1."""
    if definition["spec"]["names"]["kind"] == "ScaledJob":
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        for key in ("spec", "scalingStrategy"):
            schema = schema.setdefault("properties", {}).setdefault(key, dict(_ANYTHING))
        strategy = {"type": "string", "enum": ["custom", "accurate", "eager"]}
        schema.setdefault("properties", {})["strategy"] = strategy
    return definition


def _definitions() -> list[Json]:
    """Return KEDA's definitions from SPOTWAKE_KEDA_CRDS, or else ones that take any field."""
    if folder := os.environ.get("SPOTWAKE_KEDA_CRDS"):
        files = sorted(Path(folder).glob("*.yaml"))
        return [yaml.load(path.read_text(), yaml.CSafeLoader) for path in files]
    version = {"name": "v1alpha1", "served": True, "storage": True, "subresources": {"status": {}}}
    return [
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{kind.lower()}s.keda.sh"},
            "spec": {
                "group": "keda.sh",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": f"{kind.lower()}s"},
                "versions": [{**version, "schema": {"openAPIV3Schema": dict(_ANYTHING)}}],
            },
        }
        for kind in ("ScaledJob", "TriggerAuthentication")
    ]
