groups:
  - name: nova-mig
    rules:
      - alert: NovaMigAgentDown
        # By its last samples, so that the job's name does not matter.
        expr: |
          count by (instance) (max_over_time(nova_mig_agent_info[1d]))
            unless count by (instance) (nova_mig_agent_info)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "nova-mig-agent on {{ $labels.instance }} no longer reports."
      - alert: NovaMigNoGoodPass
        expr: time() - nova_mig_last_good_pass_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "nova-mig cannot see or repair all of {{ $labels.instance }}. See its log."
      - alert: NovaMigHostOutage
        expr: |
          nova_mig_findings{
            code=~"mdev-missing|mdev-conflict|class-conflict|config-invalid|iommu-off|vgpu-manager-down"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.code }} on {{ $labels.instance }} can stop nova-compute or fail every build.
            Run nova-mig audit there.
      - alert: NovaMigCardSick
        expr: nova_mig_gpu_sick > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.instance }} is sick. Run nova-mig audit there."
      - alert: NovaMigGuestInTrouble
        expr: nova_mig_findings{code=~"guest-unlicensed|guest-driver-unsupported"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.code }} stays on {{ $labels.instance }}. nova-mig status shows whose."
      - alert: NovaMigErrorFinding
        expr: |
          nova_mig_findings{severity="error",
            code!~"mdev-missing|mdev-conflict|class-conflict|config-invalid|iommu-off|vgpu-manager-down|gpu-sick"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.code }} stays on {{ $labels.instance }}. Run nova-mig audit there."
      - alert: NovaMigCapacityOverstated
        expr: nova_mig_capacity_advertised > nova_mig_capacity_real
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Placement offers more {{ $labels.class }} than {{ $labels.gpu }} on
            {{ $labels.instance }} can serve.
      - alert: NovaMigStepsFailing
        expr: increase(nova_mig_step_failures_total[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The step {{ $labels.action }} keeps failing on {{ $labels.instance }}."
  # These need the output of nova-mig audit --fleet --format prometheus.
  - name: nova-mig-fleet
    rules:
      - alert: NovaMigFleetAuditStale
        expr: time() - nova_mig_fleet_timestamp_seconds > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The fleet's metrics on {{ $labels.instance }} are no longer renewed."
      - alert: NovaMigFleetUnchecked
        expr: nova_mig_fleet_unchecked > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The fleet audit cannot see everything. Run nova-mig audit --fleet."
      - alert: NovaMigFleetAgentSilent
        expr: nova_mig_fleet_agent_silent > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.host }} is no longer heard."
      - alert: NovaMigFleetCardSick
        expr: nova_mig_fleet_gpu_sick > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.gpu }} on {{ $labels.host }} is sick. Run nova-mig audit there."
      - alert: NovaMigFleetServersStranded
        expr: nova_mig_fleet_findings{code="node-down", severity="error"} > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "A host with GPU servers is down. Run nova-mig audit --fleet."
      - alert: NovaMigFleetDrainForgotten
        expr: time() - nova_mig_fleet_drain_start_timestamp_seconds > 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.gpu }} on {{ $labels.host }} has been drained for over a week
            ({{ $labels.reason }}).
      - alert: NovaMigFleetFlavorFull
        expr: nova_mig_fleet_flavor_room{public="true"} == 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "No server of {{ $labels.flavor }} can be built. Run nova-mig explain for it."
