"""These are the dashboard's pages, and the parts of them that the browser fetches separately."""

from collections import Counter

from flask import Blueprint, Response, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from spotwake.client import Client
from spotwake.client.results.report import report
from spotwake.errors import SpotwakeError
from spotwake.model import liveness
from spotwake.model.fields.run_ids import check_run_id
from spotwake.model.timeline import timeline
from spotwake.parallel import in_parallel
from spotwake.storage.records.runs import UnknownRunError
from spotwake_ops.dashboard import catalog, charts, log_text, run_list
from spotwake_ops.dashboard.paging import page_of
from spotwake_ops.dashboard.sweep_reader import SweepReader
from spotwake_ops.output import comparison, report_view

_METRIC_COLUMNS = 4


def blueprint(client: Client) -> Blueprint:
    pages, views = Blueprint("pages", __name__), _Views(client)
    pages.get("/")(views.overview)
    pages.get("/runs")(views.runs)
    pages.get("/runs/<run_id>")(views.run)
    pages.get("/runs/<run_id>/files")(views.files)
    pages.get("/runs/<run_id>/log")(views.log)
    pages.get("/sweeps/<sweep_id>")(views.sweep)
    pages.get("/curves")(views.curves)
    return pages


class _Views:
    """Each of these methods is the Flask view of one URL, and reads its data through the client."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._catalog = catalog.Catalog(client)
        self._sweeps = SweepReader(client)

    def overview(self) -> str:
        return render_template("overview.html", overview=self._client.overview())

    def runs(self) -> str:
        column = request.args.get("sort", "submitted")
        if column not in run_list.COLUMNS:
            abort(400, f"Runs can be sorted by {', '.join(run_list.COLUMNS)}.")
        descending = request.args.get("order", "descending") == "descending"
        listing = self._catalog.listing()
        found = run_list.in_order(run_list.matching(listing.runs, request.args), column, descending)
        return render_template(
            "runs.html",
            listing=listing,
            page=page_of(found, request.args.get("page", 1, int), catalog.NEWEST),
            order=(column, descending),
            choices={
                "state": run_list.STATES,
                "owner": run_list.values_of(listing.runs, "owner"),
                "queue": run_list.values_of(listing.runs, "queue"),
            },
        )

    def run(self, run_id: str) -> ResponseReturnValue:
        run_id = _checked(run_id)
        try:
            run = self._client.status(run_id)
        except UnknownRunError:  # as in the commands, the id may be a sweep's
            self._sweeps.runs_of(run_id)
            return redirect(url_for(".sweep", sweep_id=run_id))
        # `Client.report` would also measure what is stored, and lists every run's folder for that.
        costs = report([run], self._client.connection)
        return render_template(
            "run.html",
            run=run,
            phase=self._client.phase(run),
            stretches=timeline(run),
            totals=report_view.as_json(costs),
            resumed_at=[each.first_step for each in run.attempts[1:] if each.first_step],
            metrics=liveness.own_metrics(run.metrics),
            log_lines=log_text.LINES,
        )

    def files(self, run_id: str) -> str:
        return render_template("files.html", stored=self._client.files(_checked(run_id)))

    def log(self, run_id: str) -> Response:
        node, attempt = (request.args.get(key, type=int) for key in ("node", "attempt"))
        log = self._client.logs(_checked(run_id), node=node, attempt=attempt, tail=log_text.LINES)
        return Response(log_text.plain(b"".join(log)), mimetype="text/plain")

    def sweep(self, sweep_id: str) -> ResponseReturnValue:
        runs = self._sweeps.runs_of(_checked(sweep_id))
        if runs[0].id == sweep_id:
            return redirect(url_for(".run", run_id=sweep_id))
        metrics = charts.losses_first(
            name for run in runs for name in liveness.own_metrics(run.metrics)
        )
        metric = request.args.get("sort")
        if metric not in metrics:
            metric = metrics[0] if metrics else None
        descending = request.args.get("order") == "descending"
        ranked = comparison.by_metric(runs, metric, descending) if metric else runs
        columns = metrics[:_METRIC_COLUMNS]
        return render_template(
            "sweep.html",
            sweep_id=sweep_id,
            runs=runs,
            first=ranked[0],
            states=Counter(run.state for run in runs),
            page=page_of(ranked, request.args.get("page", 1, int), charts.MOST_RUNS),
            order=(metric, descending),
            variables=comparison.differing(runs),
            metrics=metrics,
            columns=[metric, *columns[:-1]] if metric and metric not in columns else columns,
            totals=report_view.as_json(report(runs, self._client.connection)),
        )

    def curves(self) -> ResponseReturnValue:
        ids = list(map(_checked, request.args.getlist("run")[: charts.MOST_RUNS]))
        found = dict(zip(ids, in_parallel(self._client.metrics, ids), strict=True))
        return charts.as_json(found, request.args.get("search", ""))


def _checked(given: str) -> str:
    """Return the id of a run or a sweep, or answer 404 if nothing could have that id."""
    try:
        return check_run_id(given)
    except SpotwakeError as error:
        raise UnknownRunError(str(error)) from None
