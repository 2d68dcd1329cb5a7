# promtool test rules deploy/prometheus/alerts_test.yml
# In each test, instance "bad" must raise the alert and the others must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a restart is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="cranker",instance="bad"}', values: "1 0x9"}
      - {series: 'up{job="cranker",instance="restarted"}', values: "1 1 1 1 0 0 1x4"}
    alert_rule_test:
      - alertname: CrankerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: cranker, instance: bad}
            exp_annotations: &down
              summary: Prometheus cannot reach the cranker.
              runbook: docs/runbook.md#crankerdown

  - name: no target at all is an outage
    interval: 1m
    alert_rule_test:
      - alertname: CrankerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: cranker}
            exp_annotations: *down

  - name: having nothing to turn is not a stall
    interval: 1m
    input_series:
      - {series: 'cranker_runs{instance="bad",status="turning"}', values: "2x30"}
      - {series: 'cranker_turns_total{instance="bad",outcome="won"}', values: "50x30"}
      - {series: 'cranker_turns_total{instance="bad",outcome="expired"}', values: "0+5x30"}
      - {series: 'cranker_runs{instance="idle",status="turning"}', values: "0x30"}
      - {series: 'cranker_runs{instance="idle",status="below_fee"}', values: "7x30"}
      - {series: 'cranker_turns_total{instance="idle",outcome="won"}', values: "50x30"}
      - {series: 'cranker_runs{instance="busy",status="turning"}', values: "2x30"}
      - {series: 'cranker_turns_total{instance="busy",outcome="won"}', values: "0+900x30"}
      - {series: 'cranker_healthy{instance="busy"}', values: "1x30"}
      - {series: 'cranker_healthy{instance="hung"}', values: "1 0x29"}
    alert_rule_test:
      - alertname: CrankerStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: &stalled
              summary: The cranker has hung, or has runs to turn and wins no turn.
              runbook: docs/runbook.md#crankerstalled
          - exp_labels: {severity: critical, instance: hung}
            exp_annotations: *stalled

  - name: runs that are set aside count as unwon, and those that would not pay do not
    interval: 1m
    input_series:
      - {series: 'cranker_runs{instance="bad",status="outbid"}', values: "1x14 0x4 1x20"}
      - {series: 'cranker_runs{instance="bad",status="turning"}', values: "0x14 1x4 0x20"}
      - {series: 'cranker_turns_total{instance="bad",outcome="won"}', values: "50x40"}
      - {series: 'cranker_turns_total{instance="bad",outcome="lost"}', values: "0+1x40"}
      - {series: 'cranker_runs{instance="idle",status="below_fee"}', values: "7x40"}
      - {series: 'cranker_turns_total{instance="idle",outcome="won"}', values: "50x40"}
      - {series: 'cranker_runs{instance="one_win",status="outbid"}', values: "3x40"}
      - {series: 'cranker_turns_total{instance="one_win",outcome="won"}', values: "50x19 51x20"}
    alert_rule_test:
      - alertname: CrankerNotWinning
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Runs would pay, and no turn has been won for half an hour.
              runbook: docs/runbook.md#crankernotwinning

  - name: only a long spell of not being ready counts
    interval: 1m
    input_series:
      - {series: 'cranker_ready{instance="bad"}', values: "0x20"}
      - {series: 'cranker_ready{instance="brief"}', values: "1x15 0x4"}
    alert_rule_test:
      - alertname: CrankerNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: The cranker could not turn a run; /readyz says why.
              runbook: docs/runbook.md#crankernotready

  - name: a shutdown is not a fault
    interval: 1m
    input_series:
      - {series: 'cranker_halted{instance="bad",reason="ledger"}', values: "1x5"}
      - {series: 'cranker_halted{instance="bad",reason="unpaid"}', values: "0x5"}
      - {series: 'cranker_halted{instance="leaving",reason="stopping"}', values: "1x5"}
    alert_rule_test:
      - alertname: CrankerHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: ledger}
            exp_annotations:
              summary: "Sending has stopped and needs you: ledger."
              runbook: docs/runbook.md#crankerhalted

  - name: tips count as a cost, and sponsoring does not
    interval: 1m
    input_series:
      - {series: 'cranker_rewards_lamports_total{instance="bad"}', values: "0+20000x60"}
      - {series: 'cranker_fees_lamports_total{instance="bad"}', values: "0+15000x60"}
      - {series: 'cranker_tips_lamports_total{instance="bad"}', values: "0+15000x60"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="bad"}', values: "0x60"}
      - {series: 'cranker_rewards_lamports_total{instance="earning"}', values: "0+90000x60"}
      - {series: 'cranker_fees_lamports_total{instance="earning"}', values: "0+15000x60"}
      - {series: 'cranker_tips_lamports_total{instance="earning"}', values: "0+15000x60"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="earning"}', values: "0x60"}
      - {series: 'cranker_rewards_lamports_total{instance="sponsor"}', values: "0x60"}
      - {series: 'cranker_fees_lamports_total{instance="sponsor"}', values: "0+15000x60"}
      - {series: 'cranker_tips_lamports_total{instance="sponsor"}', values: "0x60"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="sponsor"}', values: "0+15000x60"}
    alert_rule_test:
      - alertname: CrankerLosingMoney
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Fees and tips have exceeded rewards over the last hour.
              runbook: docs/runbook.md#crankerlosingmoney

  - name: a profit can be too small for its calls, and one good burst pays for quiet hours
    interval: 1m
    input_series:
      - {series: 'cranker_call_cost_lamports_total{instance="bad"}', values: "0+3000x430"}
      - {series: 'cranker_rewards_lamports_total{instance="bad"}', values: "0+7000x430"}
      - {series: 'cranker_fees_lamports_total{instance="bad"}', values: "0+5000x430"}
      - {series: 'cranker_tips_lamports_total{instance="bad"}', values: "0x430"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="bad"}', values: "0x430"}
      - {series: 'cranker_call_cost_lamports_total{instance="burst"}', values: "0+3000x430"}
      - {series: 'cranker_rewards_lamports_total{instance="burst"}', values: "0x199 2000000x230"}
      - {series: 'cranker_fees_lamports_total{instance="burst"}', values: "0x199 500000x230"}
      - {series: 'cranker_tips_lamports_total{instance="burst"}', values: "0x430"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="burst"}', values: "0x430"}
      - {series: 'cranker_call_cost_lamports_total{instance="free_plan"}', values: "0x430"}
      - {series: 'cranker_rewards_lamports_total{instance="free_plan"}', values: "0x430"}
      - {series: 'cranker_fees_lamports_total{instance="free_plan"}', values: "0+5000x430"}
      - {series: 'cranker_tips_lamports_total{instance="free_plan"}', values: "0x430"}
      - {series: 'cranker_sponsored_loss_lamports_total{instance="free_plan"}', values: "0x430"}
    alert_rule_test:
      - alertname: CrankerCallsCostMore
        eval_time: 430m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: RPC calls have cost more than the profit over the last six hours.
              runbook: docs/runbook.md#crankercallscostmore

  - name: a limit is near when it is lost, and not when it is held or meant for sponsoring
    interval: 1m
    input_series:
      - {series: 'cranker_loss_headroom_lamports{instance="bad",limit="total"}', values: "900x5"}
      - {series: 'cranker_loss_limit_lamports{instance="bad",limit="total"}', values: "5000x5"}
      - {series: 'cranker_loss_headroom_lamports{instance="bad",limit="hourly"}', values: "900x5"}
      - {series: 'cranker_loss_limit_lamports{instance="bad",limit="hourly"}', values: "1000x5"}
      - {series: 'cranker_loss_headroom_lamports{instance="bad",limit="sponsor"}', values: "0x5"}
      - {series: 'cranker_loss_limit_lamports{instance="bad",limit="sponsor"}', values: "1000x5"}
      - {series: 'cranker_at_risk_lamports{instance="bad"}', values: "0x5"}
      - {series: 'cranker_loss_headroom_lamports{instance="busy",limit="hourly"}', values: "100x5"}
      - {series: 'cranker_loss_limit_lamports{instance="busy",limit="hourly"}', values: "1000x5"}
      - {series: 'cranker_at_risk_lamports{instance="busy"}', values: "800x5"}
    alert_rule_test:
      - alertname: CrankerLossLimitNear
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, limit: total}
            exp_annotations:
              summary: Less than a fifth of the total loss limit is left.
              runbook: docs/runbook.md#crankerlosslimitnear

  - name: a limit that mostly binds counts, and one that was touched does not
    interval: 1m
    input_series:
      - {series: 'cranker_halted{instance="bad",reason="hourly_loss_limit"}', values: "0x5 1 1 0 1 1"}
      - {series: 'cranker_halted{instance="touched",reason="total_loss_limit"}', values: "0x9 1"}
      - {series: 'cranker_halted{instance="empty",reason="wallet_low"}', values: "1x10"}
    alert_rule_test:
      - alertname: CrankerLossLimitReached
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: hourly_loss_limit}
            exp_annotations:
              summary: "A loss limit has stopped sending: hourly_loss_limit."
              runbook: docs/runbook.md#crankerlosslimitreached

  - name: the low wallet is named
    interval: 1m
    input_series:
      - {series: 'cranker_wallet_low{instance="bad",wallet="Low"}', values: "1x10"}
      - {series: 'cranker_wallet_low{instance="bad",wallet="Refilled"}', values: "1x7 0x2"}
    alert_rule_test:
      - alertname: CrankerWalletLow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, wallet: Low}
            exp_annotations:
              summary: Wallet Low cannot pay a fee.
              runbook: docs/runbook.md#crankerwalletlow

  - name: a difference is reported for an hour, even if it was found before the first scrape
    interval: 1m
    input_series:
      - {series: 'cranker_unexplained_lamports_total{instance="bad"}', values: "0x100 5000x20"}
      - {series: 'cranker_unexplained_lamports_total{instance="at-start"}', values: "_x100 5000x20"}
      - {series: 'cranker_unexplained_lamports_total{instance="long-ago"}', values: "0 5000x120"}
      - {series: 'cranker_unexplained_lamports_total{instance="exact"}', values: "_x100 0x20"}
    alert_rule_test:
      - alertname: CrankerBalanceUnexplained
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: &unexplained
              summary: A wallet's balance changed, and no transaction accounts for it.
              runbook: docs/runbook.md#crankerbalanceunexplained
          - exp_labels: {severity: critical, instance: at-start}
            exp_annotations: *unexplained

  - name: a withdrawal is told at once, and for an hour
    interval: 1m
    input_series:
      - {series: 'cranker_withdrawn_lamports_total{instance="bad"}', values: "0x109 5000x10"}
      - {series: 'cranker_withdrawn_lamports_total{instance="at-start"}', values: "_x100 5000x20"}
      - {series: 'cranker_withdrawn_lamports_total{instance="long-ago"}', values: "0 5000x120"}
      - {series: 'cranker_withdrawn_lamports_total{instance="untouched"}', values: "0x120"}
    alert_rule_test:
      - alertname: CrankerMoneyWithdrawn
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: &withdrawn
              summary: Money left a wallet, and this cranker did not send it.
              runbook: docs/runbook.md#crankermoneywithdrawn
          - exp_labels: {severity: critical, instance: at-start}
            exp_annotations: *withdrawn

  - name: an endpoint may be dead or flaky, and a few errors are ordinary
    interval: 1m
    input_series:
      - {series: 'cranker_endpoint_healthy{instance="bad",endpoint="dead"}', values: "0x20"}
      - {series: 'cranker_endpoint_healthy{instance="bad",endpoint="flaky"}', values: "1x20"}
      - {series: 'cranker_rpc_calls_total{instance="bad",endpoint="flaky",method="getSlot"}', values: "0+100x20"}
      - {series: 'cranker_rpc_errors_total{instance="bad",endpoint="flaky",kind="unavailable"}', values: "0+40x20"}
      - {series: 'cranker_endpoint_healthy{instance="good",endpoint="fine"}', values: "1x20"}
      - {series: 'cranker_rpc_calls_total{instance="good",endpoint="fine",method="getSlot"}', values: "0+100x20"}
      - {series: 'cranker_rpc_errors_total{instance="good",endpoint="fine",kind="unavailable"}', values: "0+2x20"}
    alert_rule_test:
      - alertname: CrankerEndpointFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, endpoint: dead}
            exp_annotations:
              summary: Endpoint dead is unhealthy, or fails a quarter of its calls.
              runbook: docs/runbook.md#crankerendpointfailing
          - exp_labels: {severity: warning, instance: bad, endpoint: flaky}
            exp_annotations:
              summary: Endpoint flaky is unhealthy, or fails a quarter of its calls.
              runbook: docs/runbook.md#crankerendpointfailing

  - name: rehearsal that comes back by itself needs nobody
    interval: 1m
    input_series:
      - {series: 'cranker_rehearsal_working{instance="bad"}', values: "0x15"}
      - {series: 'cranker_rehearsal_working{instance="back"}', values: "0x8 1x6"}
    alert_rule_test:
      - alertname: CrankerRehearsalOff
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Rehearsal is off, so runs are turned slowly, by probing.
              runbook: docs/runbook.md#crankerrehearsaloff

  - name: an hour of work on offer with no reward names its main reason
    interval: 1m
    input_series:
      - {series: 'cranker_runs{instance="bad",status="outbid"}', values: "1x15 0x55"}
      - {series: 'cranker_runs{instance="bad",status="paused"}', values: "0x15 1x55"}
      - {series: 'cranker_runs{instance="bad",status="below_fee"}', values: "9x70"}
      - {series: 'cranker_rewards_lamports_total{instance="bad"}', values: "5x70"}
      - {series: 'cranker_runs{instance="earning",status="turning"}', values: "1x70"}
      - {series: 'cranker_rewards_lamports_total{instance="earning"}', values: "0+5x70"}
      - {series: 'cranker_runs{instance="lately",status="outbid"}', values: "0x40 1x30"}
      - {series: 'cranker_rewards_lamports_total{instance="lately"}', values: "5x70"}
      - {series: 'cranker_runs{instance="spare",status="standby"}', values: "3x70"}
      - {series: 'cranker_rewards_lamports_total{instance="spare"}', values: "0x70"}
      - {series: 'cranker_runs{instance="new",status="outbid"}', values: "_x50 1x20"}
      - {series: 'cranker_rewards_lamports_total{instance="new"}', values: "_x50 0x20"}
    alert_rule_test:
      - alertname: CrankerEarningNothing
        eval_time: 55m
        exp_alerts: []
      - alertname: CrankerEarningNothing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, status: paused}
            exp_annotations:
              summary: "Work has been on offer for an hour, and nothing was earned: paused."
              runbook: docs/runbook.md#crankerearningnothing
