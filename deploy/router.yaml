# The keys to add to one model group of a router that supports an external policy.
# The group's targets stay as they are. Give each its prices: a target without them cannot win on
# cost. Put first the one that should serve when the policy cannot be asked.
strategy: external
external_policy:
  url: http://127.0.0.1:18093/route
  allow_hosts: [127.0.0.1]
  headers:
    # The sidecar's secret. Fill it in the way that your router takes secrets.
    X-LRP-Auth: ${LRP_POLICY_AUTH_HEADER}
  include_request: true # without content, every answer is lrp:no-request-content
  mode: shadow # change to enforce once the recommendations look right
  on_error: fallback # fail_closed answers 502 instead
  timeout_ms: 500 # at least the sidecar's deadline_ms (200) plus 200
  feedback:
    enabled: true # feeds the latency gate, and tells a tool loop which target really served
