# Each alert has an entry in docs/runbook.md, and a test in alerts_test.yml.
groups:
  - name: cranker
    rules:
      - alert: CrankerDown
        expr: up{job="cranker"} == 0 or absent(up{job="cranker"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot reach the cranker.
          runbook: docs/runbook.md#crankerdown

      - alert: CrankerStalled
        expr: |
          cranker_healthy == 0
          or
          max without (status) (min_over_time(cranker_runs{status="turning"}[10m])) > 0
            and sum without (outcome) (increase(cranker_turns_total{outcome="won"}[10m])) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The cranker has hung, or has runs to turn and wins no turn.
          runbook: docs/runbook.md#crankerstalled

      # A run that is set aside is tried again now and then, so it moves among these states.
      - alert: CrankerNotWinning
        expr: |
          sum without (status) (
            cranker_runs{status=~"turning|outbid|price_floor|stalled|backed_off|too_costly"}
          ) > 0
          and sum without (outcome) (increase(cranker_turns_total{outcome="won"}[5m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Runs would pay, and no turn has been won for half an hour.
          runbook: docs/runbook.md#crankernotwinning

      # Left out are the states of runs that would not pay, or that are not this daemon's to turn.
      - alert: CrankerEarningNothing
        expr: |
          topk by (instance) (1, avg_over_time(cranker_runs{
            status!~"not_running|underfunded|below_fee|would_fail|other_shard|denied|standby|dry_run"
          }[1h]))
          and ignoring (status) avg_over_time((sum without (status) (cranker_runs{
            status!~"not_running|underfunded|below_fee|would_fail|other_shard|denied|standby|dry_run"
          }) > bool 0)[1h:1m]) > 0.9
          and ignoring (status) increase(cranker_rewards_lamports_total[1h]) == 0
          and ignoring (status) last_over_time(cranker_rewards_lamports_total[10m] offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "Work has been on offer for an hour, and nothing was earned: {{ $labels.status }}."
          runbook: docs/runbook.md#crankerearningnothing

      - alert: CrankerNotReady
        expr: cranker_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The cranker could not turn a run; /readyz says why.
          runbook: docs/runbook.md#crankernotready

      - alert: CrankerHalted
        expr: cranker_halted{reason=~"ledger|unpaid"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Sending has stopped and needs you: {{ $labels.reason }}."
          runbook: docs/runbook.md#crankerhalted

      # A few lost races are ordinary, and sponsored runs are meant to cost money.
      - alert: CrankerLosingMoney
        expr: |
          increase(cranker_fees_lamports_total[1h])
            + increase(cranker_tips_lamports_total[1h])
            - increase(cranker_rewards_lamports_total[1h])
            - increase(cranker_sponsored_loss_lamports_total[1h])
          > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Fees and tips have exceeded rewards over the last hour.
          runbook: docs/runbook.md#crankerlosingmoney

      # Work comes in bursts, so the window is long. An idle hour's calls cost less than the margin.
      - alert: CrankerCallsCostMore
        expr: |
          increase(cranker_call_cost_lamports_total[6h]) - clamp_min(
            increase(cranker_rewards_lamports_total[6h])
              + increase(cranker_sponsored_loss_lamports_total[6h])
              - increase(cranker_fees_lamports_total[6h])
              - increase(cranker_tips_lamports_total[6h]),
            0
          ) > 20000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: RPC calls have cost more than the profit over the last six hours.
          runbook: docs/runbook.md#crankercallscostmore

      # What is only held for transactions in flight is not spent. A sponsor's budget is meant to be.
      - alert: CrankerLossLimitNear
        expr: |
          cranker_loss_headroom_lamports{limit=~"hourly|total"}
            + ignoring (limit) group_left cranker_at_risk_lamports
          < 0.2 * cranker_loss_limit_lamports
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Less than a fifth of the {{ $labels.limit }} loss limit is left."
          runbook: docs/runbook.md#crankerlosslimitnear

      # Near a limit the halt comes and goes with each transaction in flight.
      - alert: CrankerLossLimitReached
        expr: avg_over_time(cranker_halted{reason=~".+_loss_limit"}[5m]) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "A loss limit has stopped sending: {{ $labels.reason }}."
          runbook: docs/runbook.md#crankerlosslimitreached

      - alert: CrankerWalletLow
        expr: cranker_wallet_low == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Wallet {{ $labels.wallet }} cannot pay a fee."
          runbook: docs/runbook.md#crankerwalletlow

      # The second half catches what is found at start, before a first scrape has seen zero.
      - alert: CrankerBalanceUnexplained
        expr: |
          increase(cranker_unexplained_lamports_total[1h]) > 0
          or
          cranker_unexplained_lamports_total > 0
            unless last_over_time(cranker_unexplained_lamports_total[10m] offset 1h)
        labels: {severity: critical}
        annotations:
          summary: A wallet's balance changed, and no transaction accounts for it.
          runbook: docs/runbook.md#crankerbalanceunexplained

      - alert: CrankerMoneyWithdrawn
        expr: |
          increase(cranker_withdrawn_lamports_total[1h]) > 0
          or
          cranker_withdrawn_lamports_total > 0
            unless last_over_time(cranker_withdrawn_lamports_total[10m] offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Money left a wallet, and this cranker did not send it.
          runbook: docs/runbook.md#crankermoneywithdrawn

      - alert: CrankerEndpointFailing
        expr: |
          cranker_endpoint_healthy == 0
          or
          sum without (kind) (rate(cranker_rpc_errors_total[10m]))
            / sum without (method) (rate(cranker_rpc_calls_total[10m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Endpoint {{ $labels.endpoint }} is unhealthy, or fails a quarter of its calls."
          runbook: docs/runbook.md#crankerendpointfailing

      - alert: CrankerRehearsalOff
        expr: cranker_rehearsal_working == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rehearsal is off, so runs are turned slowly, by probing.
          runbook: docs/runbook.md#crankerrehearsaloff
