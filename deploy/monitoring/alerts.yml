# Alert rules for a scrape job named dsec. Each job label is taken to be one cluster.
groups:
  - name: dsec
    rules:
      - alert: DsecNodeDown
        expr: up{job=~"dsec.*"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Check the server, and the scraper's key."

      - alert: DsecPlatformFaults
        expr: |
          sum by (job, instance) (rate(dsec_requests_total{outcome="platform_fault"}[5m]))
            / sum by (job, instance) (rate(dsec_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of requests to {{ $labels.instance }} are platform faults. Its log has the causes."

      - alert: DsecSandboxesLost
        expr: sum by (job, instance, reason) (increase(dsec_sandbox_stops_total{state="lost", reason!="moved"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost sandboxes: {{ $labels.reason }}."

      - alert: DsecSlowCreates
        expr: |
          histogram_quantile(0.5, sum by (job, instance, le) (
            rate(dsec_request_duration_seconds_bucket{method="POST", route="/v1/sandboxes"}[5m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most creates at {{ $labels.instance }} take over 10 s. Check its queues and its store."

      - alert: DsecWorkQueued
        expr: dsec_queue_length{queue=~"creates|placements|commands"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.queue }} at {{ $labels.instance }} does not empty. Add nodes, or send less."

      - alert: DsecMemoryPressure
        expr: sum by (job, instance) (dsec_memory_pressure{level=~"holding|critical"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} holds commands back for lack of memory. See dsec top."

      - alert: DsecDiskLow
        expr: dsec_disk_free_bytes < 2 * dsec_disk_reserve_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon lack the disk for creates. Run dsec gc."

      - alert: DsecCacheDown
        expr: dsec_cache_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The cache of {{ $labels.instance }} does not answer. See cache/log in its state directory."

      - alert: DsecStoreReadsFail
        expr: increase(dsec_cache_failed_reads_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has failed to read from the store. Run dsec store check."

      - alert: DsecEtcdUnreachable
        expr: dsec_etcd_lease_held == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot renew its lease in etcd."

      - alert: DsecNodeLost
        expr: max by (job) (dsec_cluster_nodes{state="lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The cluster has lost a node. Bring it back, or run dsec node rm."

      - alert: DsecMoreNodesWanted
        expr: max by (job) (dsec_cluster_wanted_nodes) > max by (job) (dsec_cluster_nodes{state="open"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The cluster needs more nodes than are open."

      - alert: DsecDescriptorsLow
        expr: process_open_fds / process_max_fds > 0.9 and on (job, instance) dsec_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running out of descriptors. Raise its LimitNOFILE."
