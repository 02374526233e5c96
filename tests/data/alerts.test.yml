rule_files: [../../etc/prometheus/nova-mig.rules.yml]
tests:
  - name: a healthy host, and a fault that is mended in time, raise nothing
    interval: 1m
    input_series:
      - {series: 'nova_mig_agent_info{instance="a"}', values: 1+0x60}
      - {series: 'nova_mig_last_good_pass_timestamp_seconds{instance="a"}', values: 0+60x60}
      - {series: 'nova_mig_findings{instance="a",code="mdev-stale",severity="error"}', values: _x37 1 1 1}
      - {series: 'nova_mig_capacity_advertised{instance="a"}', values: 7+0x60}
      - {series: 'nova_mig_capacity_real{instance="a"}', values: 7+0x60}
      - {series: 'nova_mig_step_failures_total{instance="a"}', values: 5+0x60}
      - {series: 'nova_mig_gpu_sick{instance="a"}', values: 0+0x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}
  - name: each alert fires
    interval: 1m
    input_series:
      - {series: 'nova_mig_agent_info{instance="gone"}', values: 1+0x5}
      - {series: 'nova_mig_last_good_pass_timestamp_seconds{instance="a"}', values: 0+0x60}
      - {series: 'nova_mig_findings{instance="a",code="mdev-missing",severity="error"}', values: 1+0x60}
      - {series: 'nova_mig_findings{instance="a",code="mdev-stale",severity="error"}', values: 1+0x60}
      - {series: 'nova_mig_capacity_advertised{instance="a"}', values: 16+0x60}
      - {series: 'nova_mig_capacity_real{instance="a"}', values: 7+0x60}
      - {series: 'nova_mig_step_failures_total{instance="a"}', values: 0+1x60}
      - {series: 'nova_mig_gpu_sick{instance="a"}', values: 1+0x60}
      - {series: 'nova_mig_findings{instance="a",code="guest-unlicensed",severity="warning"}', values: 1+0x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="NovaMigAgentDown"}', value: 1}
          - {labels: '{alertname="NovaMigNoGoodPass"}', value: 1}
          - {labels: '{alertname="NovaMigHostOutage"}', value: 1}
          - {labels: '{alertname="NovaMigErrorFinding"}', value: 1}
          - {labels: '{alertname="NovaMigCapacityOverstated"}', value: 1}
          - {labels: '{alertname="NovaMigStepsFailing"}', value: 1}
          - {labels: '{alertname="NovaMigCardSick"}', value: 1}
          - {labels: '{alertname="NovaMigGuestInTrouble"}', value: 1}
  - name: a healthy fleet, a short drain and a private flavor that is full raise nothing
    interval: 1h
    input_series:
      - {series: nova_mig_fleet_timestamp_seconds, values: 0+3600x200}
      - {series: nova_mig_fleet_unchecked, values: 0+0x200}
      - {series: 'nova_mig_fleet_agent_silent{host="a"}', values: 0+0x200}
      - {series: 'nova_mig_fleet_gpu_sick{host="a"}', values: 0+0x200}
      - {series: 'nova_mig_fleet_findings{code="node-down",severity="warning"}', values: 1+0x200}
      - {series: 'nova_mig_fleet_drain_start_timestamp_seconds{host="a",gpu="g",reason="fans"}', values: 0+0x200}
      - {series: 'nova_mig_fleet_flavor_room{flavor="m1",public="true"}', values: 1+0x200}
      - {series: 'nova_mig_fleet_flavor_room{flavor="own",public="false"}', values: 0+0x200}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 167h, exp_samples: []}
    alert_rule_test:
      - alertname: NovaMigFleetDrainForgotten
        eval_time: 169h
        exp_alerts:
          - exp_labels: {host: a, gpu: g, reason: fans, severity: warning}
            exp_annotations: {summary: "g on a has been drained for over a week (fans)."}
  - name: each other alert of the fleet fires
    interval: 1m
    input_series:
      - {series: nova_mig_fleet_timestamp_seconds, values: 0+0x70}
      - {series: nova_mig_fleet_unchecked, values: 1+0x70}
      - {series: 'nova_mig_fleet_agent_silent{host="a"}', values: 1+0x70}
      - {series: 'nova_mig_fleet_gpu_sick{host="a"}', values: 1+0x70}
      - {series: 'nova_mig_fleet_findings{code="node-down",severity="error"}', values: 1+0x70}
      - {series: 'nova_mig_fleet_flavor_room{flavor="m1",public="true"}', values: 0+0x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="NovaMigFleetAuditStale"}', value: 1}
          - {labels: '{alertname="NovaMigFleetUnchecked"}', value: 1}
          - {labels: '{alertname="NovaMigFleetAgentSilent"}', value: 1}
          - {labels: '{alertname="NovaMigFleetCardSick"}', value: 1}
          - {labels: '{alertname="NovaMigFleetServersStranded"}', value: 1}
          - {labels: '{alertname="NovaMigFleetFlavorFull"}', value: 1}
