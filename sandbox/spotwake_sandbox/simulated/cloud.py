"""This module wires all the stand-ins together."""

import logging
import ssl
import time

import requests

from spotwake_sandbox.conditions import Conditions
from spotwake_sandbox.kube import Kube, KubeError
from spotwake_sandbox.simulated.azure import amqp
from spotwake_sandbox.simulated.azure.blobs import Blobs
from spotwake_sandbox.simulated.azure.entra import Entra
from spotwake_sandbox.simulated.azure.management.resources import Resources
from spotwake_sandbox.simulated.azure.queues import Queues
from spotwake_sandbox.simulated.cluster.api_server import ApiServer
from spotwake_sandbox.simulated.cluster.autoscaler import Autoscaler
from spotwake_sandbox.simulated.cluster.fleet import Fleet
from spotwake_sandbox.simulated.cluster.keda import Keda
from spotwake_sandbox.simulated.cluster.listing import Listing
from spotwake_sandbox.simulated.endpoints import Endpoints
from spotwake_sandbox.simulated.network.metadata import Metadata
from spotwake_sandbox.simulated.pods.blob_driver import BlobDriver
from spotwake_sandbox.simulated.pods.kubelet import Kubelet
from spotwake_sandbox.simulated.registry import Registry
from spotwake_sandbox.simulated.servers import listen, serve_http
from spotwake_sandbox.site import METADATA_ADDRESS, Site

log = logging.getLogger(__name__)

_UNENDED_PODS = "/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed"


class Cloud:
    """`Cloud` starts the stand-ins' servers, and advances them all with each tick."""

    def __init__(self, site: Site) -> None:
        self._site = site
        kube = Kube(site)
        self._pods = Listing(kube, _UNENDED_PODS)
        conditions, resources = Conditions(), Resources(site)
        entra, queues = Entra(site, resources, conditions), Queues(resources)
        self._fleet = fleet = Fleet(resources, kube, conditions, self._note)
        blobs, registry = Blobs(site, resources, entra), Registry(site)
        driver = BlobDriver(resources, entra, blobs, kube)
        self._kubelet = Kubelet(
            site, resources, entra, fleet, kube, conditions, self._note, registry, driver
        )
        self._autoscaler = Autoscaler(resources, fleet, kube, conditions, self._note)
        self._keda = Keda(resources, queues, entra, kube, conditions, self._note)

        api_server = ApiServer(site, resources, entra, kube, conditions)
        endpoints = Endpoints(
            site,
            conditions,
            resources,
            entra,
            queues,
            blobs,
            fleet,
            self._kubelet,
            api_server,
            registry,
        )
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(site.folder / "tls.crt", site.folder / "tls.key")
        listen(
            site.ports["amqp"],
            tls,
            lambda stream: amqp.Connection(queues, entra, conditions).serve(stream),
        )
        metadata = Metadata(site, conditions, resources, fleet, kube)
        serve_http(site.ports["metadata"], None, metadata.routes(), METADATA_ADDRESS)
        serve_http(site.ports["azure"], tls, endpoints.routes())

    def tick(self) -> None:
        try:
            with self._fleet.lock:
                pods = self._pods.items()
                self._fleet.tick(pods)
                self._kubelet.tick(pods)
                self._autoscaler.tick(pods)
            self._keda.tick()
        except (KubeError, requests.RequestException) as error:
            log.warning("Trying again: %s", error)

    def _note(self, event: str) -> None:
        with (self._site.folder / "logs" / "events.log").open("a") as events:
            events.write(f"{time.strftime('%H:%M:%S')} {event}\n")
