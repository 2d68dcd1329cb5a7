# Until you fill in the receiver, alerts go to nobody. Do not commit its secrets.
# Every kind of receiver: https://prometheus.io/docs/alerting/latest/configuration/
route:
  receiver: operator
  group_by: [alertname]
  repeat_interval: 12h

receivers:
  - name: operator
    # webhook_configs:
    #   - url: https://example.com/hook
    # telegram_configs:
    #   - {bot_token: "123:abc", chat_id: 456}
