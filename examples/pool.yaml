about: >
  Three hosts under a real Nova. The agent of gpu1 only observes, so that host offers 16 VFs for
  its 7 slices. gpu2 and gpu3 are mapped once, and take layouts and drains from the admin.
  "tools/demo fill" starts the agents and some servers.
cloud: true
host: gpu1.example
gpus:
  - card: a100-pcie-40gb
    address: "0000:42:00.0"
    slices: [1g.5gb@0, 1g.5gb@1, 1g.5gb@2, 1g.5gb@3, 1g.5gb@4, 1g.5gb@5, 1g.5gb@6]
nova_conf: |
  [devices]
  enabled_mdev_types = nvidia-474

  [mdev_nvidia-474]
  mdev_class = CUSTOM_MIG_1G_5GB
  device_addresses = 0000:42:00.4, 0000:42:00.5, 0000:42:00.6, 0000:42:00.7,
      0000:42:01.0, 0000:42:01.1, 0000:42:01.2, 0000:42:01.3,
      0000:42:01.4, 0000:42:01.5, 0000:42:01.6, 0000:42:01.7,
      0000:42:02.0, 0000:42:02.1, 0000:42:02.2, 0000:42:02.3
nova_mig_conf: |
  [DEFAULT]
  mode = observe
  publish = true
  interval = 5
others:
  - host: gpu2.example
    gpus:
      - card: a100-pcie-40gb
        address: "0000:42:00.0"
        slices: [2g.10gb@0, 2g.10gb@2, 3g.20gb@4]
    nova_mig_conf: &accepting |
      [DEFAULT]
      publish = true
      accept_layouts = true
      accept_drains = true
      interval = 5
      nova_start_wait = 0
    nova_conf: &mapped_once |
      [devices]
      enabled_mdev_types = nvidia-474, nvidia-475, nvidia-476, nvidia-477, nvidia-478

      [mdev_nvidia-474]
      mdev_class = CUSTOM_MIG_1G_5GB
      device_addresses = 0000:42:00.4, 0000:42:00.5, 0000:42:00.6, 0000:42:00.7,
          0000:42:01.0, 0000:42:01.1, 0000:42:01.2

      [mdev_nvidia-475]
      mdev_class = CUSTOM_MIG_2G_10GB
      device_addresses = 0000:42:01.3, 0000:42:01.4, 0000:42:01.5

      [mdev_nvidia-476]
      mdev_class = CUSTOM_MIG_3G_20GB
      device_addresses = 0000:42:01.6, 0000:42:01.7

      [mdev_nvidia-477]
      mdev_class = CUSTOM_MIG_4G_20GB
      device_addresses = 0000:42:02.0

      [mdev_nvidia-478]
      mdev_class = CUSTOM_MIG_7G_40GB
      device_addresses = 0000:42:02.1
  - host: gpu3.example
    gpus:
      - card: a100-pcie-40gb
        address: "0000:42:00.0"
        slices: [2g.10gb@0, 1g.5gb@2, 1g.5gb@3, 3g.20gb@4]
    nova_mig_conf: *accepting
    nova_conf: *mapped_once
