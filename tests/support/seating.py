"""A run of several nodes as its record has it, for tests of what reads that."""

from spotwake import Request, Run
from spotwake.model.group import seats
from spotwake.model.lanes import tickets
from spotwake.model.run import Seat, now
from spotwake.scheduling.controller_report import ControllerReport
from spotwake.storage.controller_report import write_report
from support.memory_blobs import Wire
from support.offline import client_on


def a_seat(number, run_id="run", **fields):
    names = {"worker": f"{run_id}-{number}", "pod": f"{run_id}-{number}", "node": f"vmss0{number}"}
    return Seat(message=number + 1, device="cpu", address="127.0.0.1", **names | fields)


class Seating:
    """A client, and the changes that the controller and the workers would make."""

    def __init__(self, slots=4):
        self.wire = Wire()
        self.client = client_on(self.wire)
        self.runs = self.client.runs
        write_report(self.runs.blobs, ControllerReport(at=now(), slots={"queue": slots}))

    def submit(self, run_id="run", nodes=2, seated=None):
        """With `seated`, its messages are sent, and that many workers have taken theirs."""
        request = Request(command="torchrun train.py", queue="queue", nodes=nodes, hold_nodes="15m")
        run = Run(id=run_id, request=request)
        if seated is not None:
            tickets.note_a_message(run, "main", tickets.next_message(run, "main"), now())
        for number in range(seated or 0):
            seats.take(run, a_seat(number, run_id), {}, now())
        return self.runs.open(run)

    def change(self, change, run_id="run"):
        return self.runs.update(run_id, change)

    def phase(self, run_id="run"):
        return self.client.phase(self.client.status(run_id))
