# For `promtool test rules`. Of the alerts that name a node, instance b must set off none.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: DsecNodeDown
    interval: 1m
    input_series:
      - {series: 'up{job="dsec", instance="a"}', values: 0+0x40}
      - {series: 'up{job="dsec", instance="b"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: DsecNodeDown, eval_time: 1m, exp_alerts: []}
      - alertname: DsecNodeDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot be scraped. Check the server, and the scraper's key."}

  - name: DsecPlatformFaults
    interval: 1m
    input_series:
      - {series: 'dsec_requests_total{job="dsec", instance="a", outcome="ok"}', values: 0+100x40}
      - {series: 'dsec_requests_total{job="dsec", instance="a", outcome="platform_fault"}', values: 0+2x40}
      - {series: 'dsec_requests_total{job="dsec", instance="b", outcome="caller_fault"}', values: 0+100x40}
      - {series: 'dsec_requests_total{job="dsec", instance="b", outcome="platform_fault"}', values: 0+0x40}
    alert_rule_test:
      - {alertname: DsecPlatformFaults, eval_time: 1m, exp_alerts: []}
      - alertname: DsecPlatformFaults
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: critical}
            exp_annotations: {summary: "Over 1% of requests to a are platform faults. Its log has the causes."}

  - name: DsecSandboxesLost
    interval: 1m
    input_series:
      - {series: 'dsec_sandbox_stops_total{job="dsec", instance="a", state="lost", reason="evicted"}', values: 0+0x30 1+0x10}
      - {series: 'dsec_sandbox_stops_total{job="dsec", instance="b", state="lost", reason="moved"}', values: 0+1x40}
      - {series: 'dsec_sandbox_stops_total{job="dsec", instance="b", state="stopped", reason="deleted"}', values: 0+1x40}
    alert_rule_test:
      - {alertname: DsecSandboxesLost, eval_time: 1m, exp_alerts: []}
      - alertname: DsecSandboxesLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, reason: evicted, severity: warning}
            exp_annotations: {summary: "a has lost sandboxes: evicted."}

  - name: DsecSlowCreates
    interval: 1m
    input_series:
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="a", method="POST", route="/v1/sandboxes", le="10"}', values: 0+1x40}
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="a", method="POST", route="/v1/sandboxes", le="30"}', values: 0+9x40}
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="a", method="POST", route="/v1/sandboxes", le="+Inf"}', values: 0+9x40}
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="b", method="POST", route="/v1/sandboxes", le="10"}', values: 0+8x40}
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="b", method="POST", route="/v1/sandboxes", le="30"}', values: 0+9x40}
      - {series: 'dsec_request_duration_seconds_bucket{job="dsec", instance="b", method="POST", route="/v1/sandboxes", le="+Inf"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: DsecSlowCreates, eval_time: 1m, exp_alerts: []}
      - alertname: DsecSlowCreates
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: warning}
            exp_annotations: {summary: "Most creates at a take over 10 s. Check its queues and its store."}

  - name: DsecWorkQueued
    interval: 1m
    input_series:
      - {series: 'dsec_queue_length{job="dsec", instance="a", queue="creates"}', values: 3+0x40}
      - {series: 'dsec_queue_length{job="dsec", instance="b", queue="creates"}', values: 3+0x30 0 3+0x10}
    alert_rule_test:
      - {alertname: DsecWorkQueued, eval_time: 1m, exp_alerts: []}
      - alertname: DsecWorkQueued
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, queue: creates, severity: warning}
            exp_annotations: {summary: "The queue of creates at a does not empty. Add nodes, or send less."}

  - name: DsecMemoryPressure
    interval: 1m
    input_series:
      - {series: 'dsec_memory_pressure{job="dsec", instance="a", level="holding"}', values: 1+0x37 0+0x3}
      - {series: 'dsec_memory_pressure{job="dsec", instance="a", level="critical"}', values: 0+0x37 1+0x3}
      - {series: 'dsec_memory_pressure{job="dsec", instance="b", level="reclaiming"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: DsecMemoryPressure, eval_time: 1m, exp_alerts: []}
      - alertname: DsecMemoryPressure
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: critical}
            exp_annotations: {summary: "a holds commands back for lack of memory. See dsec top."}

  - name: DsecDiskLow
    interval: 1m
    input_series:
      - {series: 'dsec_disk_free_bytes{job="dsec", instance="a"}', values: 15+0x40}
      - {series: 'dsec_disk_reserve_bytes{job="dsec", instance="a"}', values: 10+0x40}
      - {series: 'dsec_disk_free_bytes{job="dsec", instance="b"}', values: 25+0x40}
      - {series: 'dsec_disk_reserve_bytes{job="dsec", instance="b"}', values: 10+0x40}
    alert_rule_test:
      - {alertname: DsecDiskLow, eval_time: 1m, exp_alerts: []}
      - alertname: DsecDiskLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: warning}
            exp_annotations: {summary: "a will soon lack the disk for creates. Run dsec gc."}

  - name: DsecCacheDown
    interval: 1m
    input_series:
      - {series: 'dsec_cache_up{job="dsec", instance="a"}', values: 0+0x40}
      - {series: 'dsec_cache_up{job="dsec", instance="b"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: DsecCacheDown, eval_time: 1m, exp_alerts: []}
      - alertname: DsecCacheDown
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: critical}
            exp_annotations: {summary: "The cache of a does not answer. See cache/log in its state directory."}

  - name: DsecStoreReadsFail
    interval: 1m
    input_series:
      - {series: 'dsec_cache_failed_reads_total{job="dsec", instance="a"}', values: 0+0x35 1+0x5}
      - {series: 'dsec_cache_failed_reads_total{job="dsec", instance="b"}', values: 7+0x40}
    alert_rule_test:
      - {alertname: DsecStoreReadsFail, eval_time: 1m, exp_alerts: []}
      - alertname: DsecStoreReadsFail
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: warning}
            exp_annotations: {summary: "a has failed to read from the store. Run dsec store check."}

  - name: DsecEtcdUnreachable
    interval: 1m
    input_series:
      - {series: 'dsec_etcd_lease_held{job="dsec", instance="a"}', values: 0+0x40}
      - {series: 'dsec_etcd_lease_held{job="dsec", instance="b"}', values: 1+0x40}
    alert_rule_test:
      - {alertname: DsecEtcdUnreachable, eval_time: 1m, exp_alerts: []}
      - alertname: DsecEtcdUnreachable
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: critical}
            exp_annotations: {summary: "a cannot renew its lease in etcd."}

  - name: DsecNodeLost
    interval: 1m
    input_series:
      - {series: 'dsec_cluster_nodes{job="dsec", instance="a", state="lost"}', values: 0+0x20 1+0x20}
      - {series: 'dsec_cluster_nodes{job="dsec", instance="b", state="lost"}', values: 0+0x20 1+0x20}
    alert_rule_test:
      - {alertname: DsecNodeLost, eval_time: 20m, exp_alerts: []}
      - alertname: DsecNodeLost
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, severity: warning}
            exp_annotations: {summary: "The cluster has lost a node. Bring it back, or run dsec node rm."}

  - name: DsecMoreNodesWanted
    interval: 1m
    input_series:
      - {series: 'dsec_cluster_wanted_nodes{job="dsec", instance="a"}', values: 2+0x5 3+0x35}
      - {series: 'dsec_cluster_nodes{job="dsec", instance="a", state="open"}', values: 2+0x40}
      - {series: 'dsec_cluster_nodes{job="dsec", instance="b", state="open"}', values: 2+0x40}
    alert_rule_test:
      - {alertname: DsecMoreNodesWanted, eval_time: 33m, exp_alerts: []}
      - alertname: DsecMoreNodesWanted
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, severity: warning}
            exp_annotations: {summary: "The cluster needs more nodes than are open."}

  - name: DsecDescriptorsLow
    interval: 1m
    input_series:
      - {series: 'dsec_build_info{job="dsec", instance="a"}', values: 1+0x40}
      - {series: 'process_open_fds{job="dsec", instance="a"}', values: 95+0x40}
      - {series: 'process_max_fds{job="dsec", instance="a"}', values: 100+0x40}
      - {series: 'process_open_fds{job="dsec", instance="b"}', values: 95+0x40}
      - {series: 'process_max_fds{job="dsec", instance="b"}', values: 100+0x40}
    alert_rule_test:
      - {alertname: DsecDescriptorsLow, eval_time: 1m, exp_alerts: []}
      - alertname: DsecDescriptorsLow
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: dsec, instance: a, severity: warning}
            exp_annotations: {summary: "a is running out of descriptors. Raise its LimitNOFILE."}
