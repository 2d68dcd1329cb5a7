"""Writes dashboards/cranker.json. Run `uv run python grafana/generate.py` after a change here."""

from pathlib import Path

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as models

OUTPUT = Path(__file__).parent / "dashboards" / "cranker.json"
SOURCE = models.DataSourceRef(type_val="prometheus", uid="${datasource}")
SOL = "suffix: SOL"


def now(metric: str, *matchers: str) -> str:
    chosen = ", ".join(['instance=~"$instance"', *matchers])
    return f"cranker_{metric}{{{chosen}}}"


def process(metric: str) -> str:
    return f'process_{metric}{{job="cranker", instance=~"$instance"}}'


def rate(metric: str, *matchers: str, by: str = "") -> str:
    grouping = f" by ({by}) " if by else ""
    return f"sum{grouping}(rate({now(metric, *matchers)}[$__rate_interval]))"


def increase(metric: str, *matchers: str) -> str:
    return f"sum(increase({now(metric, *matchers)}[$__range]))"


def quantile(share: float, histogram: str, by: str = "le") -> str:
    return f"histogram_quantile({share}, {rate(f'{histogram}_bucket', by=by)})"


def sol_an_hour(lamports_a_second: str) -> str:
    return f"({lamports_a_second}) * 3600 / 1e9"


REWARDS, FEES, TIPS = (f"{kind}_lamports_total" for kind in ("rewards", "fees", "tips"))
CALLS = "call_cost_lamports_total"
PROFIT = f"{increase(REWARDS)} - {increase(FEES)} - {increase(TIPS)}"
WON, LOST = 'outcome="won"', 'outcome="lost"'
CONTESTED = 'outcome=~"won|lost"'
HANDSHAKES = rate("direct_handshakes_total", by="result")
WINDOWS = f"clamp_min({rate('windows_total', by='client')}, 1e-9)"
BALANCE = now("wallet_balance_lamports")


def query(expr: str, legend: str = "", ref: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expr).legend_format(legend).ref_id(ref)


def figure(
    title: str, meaning: str, unit: str, expr: str, colours: dict[float | None, str] | None = None
) -> stat.Panel:
    """One number. `colours` maps where each colour starts; None is minus infinity."""
    steps = [models.Threshold(start, c) for start, c in (colours or {None: "text"}).items()]
    return (
        stat.Panel()
        .title(title)
        .description(meaning)
        .datasource(SOURCE)
        .unit(unit)
        .span(3)
        .height(4)
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(steps))
        .with_target(query(expr).instant())
    )


def graph(title: str, meaning: str, unit: str, series: dict[str, str]) -> timeseries.Panel:
    """`series` maps each legend to its query."""
    legend = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    return (
        timeseries.Panel()
        .title(title)
        .description(meaning)
        .datasource(SOURCE)
        .unit(unit)
        .span(8)
        .height(8)
        .fill_opacity(10)
        .axis_soft_min(0)
        .legend(legend)
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .targets(
            [query(expr, name, chr(ord("A") + n)) for n, (name, expr) in enumerate(series.items())]
        )
    )


ROWS = {
    "Am I earning?": [
        figure(
            "Profit",
            "Rewards less fees and tips in the chosen time. `cranker report` has the exact figure.",
            SOL,
            f"({PROFIT}) / 1e9",
            {None: "red", 0: "green"},
        ),
        figure(
            "Profit after calls",
            "Less the RPC calls too, each at CRANKER_CALL_COST.",
            SOL,
            f"({PROFIT} - {increase(CALLS)}) / 1e9",
            {None: "red", 0: "green"},
        ),
        figure(
            "Paid out", "In the chosen time.", SOL, f"{increase('paid_out_lamports_total')} / 1e9"
        ),
        figure("Turns won", "In the chosen time.", "short", increase("turns_total", WON)),
        figure(
            "Beaten",
            "Turns lost to a rival, of those won or lost.",
            "percentunit",
            f"{increase('turns_total', LOST)} / clamp_min({increase('turns_total', CONTESTED)}, 1)",
            {None: "green", 0.15: "yellow", 0.5: "red"},
        ),
        figure(
            "Waste",
            "The share of fees and tips that won nothing.",
            "percentunit",
            f"{increase('wasted_lamports_total')}"
            f" / clamp_min({increase(FEES)} + {increase(TIPS)}, 1)",
            {None: "green", 0.1: "yellow", 0.3: "red"},
        ),
        figure(
            "Ready",
            "Whether every instance could turn a run now. /readyz says why not.",
            "bool_yes_no",
            f"min({now('ready')})",
            {None: "red", 1: "green"},
        ),
        figure(
            "Wallets last",
            "Days until the first wallet is empty, at the last hour's trend; 365 stands for more."
            " A payout lowers it for an hour.",
            "suffix: days",
            f"clamp_max(min({BALANCE} / clamp_min(-deriv({BALANCE}[1h]), 1e-9)) / 86400, 365)",
            {None: "red", 1: "yellow", 7: "green"},
        ),
        graph(
            "Money an hour",
            "Profit is rewards less fees and tips.",
            SOL,
            {
                "profit": sol_an_hour(f"{rate(REWARDS)} - {rate(FEES)} - {rate(TIPS)}"),
                "after calls": sol_an_hour(
                    f"{rate(REWARDS)} - {rate(FEES)} - {rate(TIPS)} - {rate(CALLS)}"
                ),
                "rewards": sol_an_hour(rate(REWARDS)),
                "fees": sol_an_hour(rate(FEES)),
                "tips": sol_an_hour(rate(TIPS)),
                "calls": sol_an_hour(rate(CALLS)),
            },
        ),
        graph(
            "Wallet balances",
            "Rewards are paid to the wallet that signed.",
            SOL,
            {"{{wallet}}": f"{BALANCE} / 1e9"},
        ),
        graph(
            "Room under the loss limits",
            "Sending stops when another fee would not fit.",
            SOL,
            {
                "{{limit}}": f"min by (limit) ({now('loss_headroom_lamports')}) / 1e9",
                "at risk until audited": f"sum({now('at_risk_lamports')}) / 1e9",
            },
        ),
    ],
    "How do turns fare?": [
        graph(
            "Turns a second",
            "Lost: a rival took it. Early: it overtook the turn before it. Expired: free.",
            "short",
            {"{{outcome}}": rate("turns_total", by="outcome")},
        ),
        graph(
            "Time to land",
            "From signing to first sight in a block, the wait behind earlier turns included.",
            "s",
            {
                "median": quantile(0.5, "landing_duration_seconds"),
                "99th percentile": quantile(0.99, "landing_duration_seconds"),
            },
        ),
        graph(
            "Price offered",
            "Micro-lamports for a compute unit. It rises against rivals and in full blocks.",
            "short",
            {"{{instance}}": now("price_microlamports")},
        ),
        graph(
            "Runs",
            "Those being turned, and the rest by the reason they are skipped.",
            "short",
            {"{{status}}": f"sum by (status) ({now('runs')}) > 0"},
        ),
        graph(
            "Pipeline",
            "Transactions awaiting an outcome, and how many one run may have ahead of its head.",
            "short",
            {
                "in flight": f"sum({now('transactions_in_flight')})",
                "depth": f"max({now('pipeline_depth_transactions')})",
            },
        ),
        graph(
            "Wasted an hour",
            "Fees and tips of transactions that did not win.",
            SOL,
            {"wasted": sol_an_hour(rate("wasted_lamports_total"))},
        ),
    ],
    "Which way do sends go?": [
        graph(
            "Transactions a second",
            "By RPC (plain), straight to the leaders (direct) and in bundles, as they are booked.",
            "short",
            {"{{route}}": rate("transactions_total", by="route")},
        ),
        graph(
            "Direct route ready",
            "The share of the time in which the current and the next leader are both connected.",
            "percentunit",
            {"{{instance}}": f"avg_over_time({now('direct_usable')}[$__rate_interval])"},
        ),
        graph(
            "Connections to leaders",
            "None while there is no run to turn. If every attempt fails, UDP is blocked.",
            "short",
            {
                "open": f"sum({now('direct_connections')})",
                "{{result}} attempts a minute": f"{HANDSHAKES} * 60",
            },
        ),
    ],
    "Which leaders cost me?": [
        graph(
            title,
            f"{meaning} By the client that the leader runs.",
            "short",
            {"{{client}}": f"{rate(metric, by='client')} / {WINDOWS}"},
        )
        for title, meaning, metric in (
            ("Turns forecast a window", "What the daemon expected.", "forecast_turns_total"),
            ("Turns landed a window", "What it got.", "landed_turns_total"),
        )
    ]
    + [
        graph(
            "Windows a minute",
            "Those in which there was work. By the client that the leader runs.",
            "short",
            {"{{client}}": f"{rate('windows_total', by='client')} * 60"},
        ),
    ],
    "Is rehearsal ahead?": [
        graph(
            "Turns planned ahead",
            "The shortest unfinished plan. Near zero, planning holds the pipeline back.",
            "short",
            {"{{instance}}": now("plan_lead_turns")},
        ),
        graph(
            "Turns planned a second",
            "Probing is the slow fallback, and costs RPC calls.",
            "short",
            {"{{planner}}": rate("planned_turns_total", by="planner")},
        ),
        graph(
            "Trouble",
            "Instances that have stopped sending, by reason, or whose rehearsal is off.",
            "short",
            {
                "{{reason}}": f"sum by (reason) ({now('halted')})",
                "rehearsal off": f"sum(1 - {now('rehearsal_working')})",
            },
        ),
    ],
    "Which endpoint is sick, and what do I pay for?": [
        graph(
            "Calls a second",
            "By method, over all endpoints.",
            "reqps",
            {"{{method}}": f"{rate('rpc_calls_total', by='method')} > 0"},
        ),
        graph(
            "Calls for each turn won",
            "Empty while nothing is won.",
            "short",
            {"calls": f"{rate('rpc_calls_total')} / ({rate('turns_total', WON)} > 0)"},
        ),
        graph(
            "Failed calls a second",
            "By endpoint and kind of failure.",
            "reqps",
            {"{{endpoint}} {{kind}}": rate("rpc_errors_total", by="endpoint, kind")},
        ),
        graph(
            "Healthy",
            "Without a live websocket, polling takes over.",
            "bool_yes_no",
            {
                "{{endpoint}}": f"min by (endpoint) ({now('endpoint_healthy')})",
                "websocket": f"min({now('websocket_live')})",
            },
        ),
        graph(
            "Call time",
            "The 95th percentile.",
            "s",
            {"{{endpoint}}": quantile(0.95, "rpc_duration_seconds", by="le, endpoint")},
        ),
        graph(
            "Slots behind",
            "Against the other endpoints, so a lone one shows zero.",
            "short",
            {"{{endpoint}}": f"max by (endpoint) ({now('endpoint_lag_slots')})"},
        ),
    ],
    "Is the machine keeping up?": [
        graph(
            "Event loop lag",
            "Above about 20 ms, a busy or throttled processor is delaying sends.",
            "s",
            {"99th percentile": quantile(0.99, "event_loop_lag_seconds")},
        ),
        graph(
            "Processor",
            "The daemon's share of one core, without its rehearsal workers.",
            "percentunit",
            {"{{instance}}": f"rate({process('cpu_seconds_total')}[$__rate_interval])"},
        ),
        graph(
            "Memory",
            "Resident in the daemon, without its rehearsal workers.",
            "bytes",
            {"{{instance}}": process("resident_memory_bytes")},
        ),
    ],
}


def render() -> str:
    board = (
        dashboard.Dashboard("Cranker")
        .uid("cranker")
        .description("Generated by grafana/generate.py.")
        .refresh("15s")
        .time("now-30m", "now")
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Source").type("prometheus")
        )
        .with_variable(
            dashboard.QueryVariable("instance")
            .label("Instance")
            .datasource(SOURCE)
            .query("label_values(cranker_build_info, instance)")
            .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
            .multi(True)
            .include_all(True)
            .all_value(".+")
            .current(models.VariableOption(text="All", value="$__all"))
        )
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    for number, panel in enumerate(built.panels, start=1):
        panel.id_val = number
    for variable in built.templating.list_val:  # the SDK gives each an interval variable's fields
        variable.auto = variable.auto_count = variable.auto_min = None
    return JSONEncoder(sort_keys=True, indent=2).encode(built) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(render())
