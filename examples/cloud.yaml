about: >
  The bug under a real Nova. The first card was cut from 3 x 1g + 2 x 2g into 2 x 1g + 2g + 3g, and
  nova.conf was changed to match, but an old mdev blocks the VF of the 3g slice, and an old
  provider stayed. Four VFs are mapped for the two 1g slices.
cloud: true
host: gpu1.example
gpus:
  - card: a100-pcie-40gb
    address: "0000:42:00.0"
    slices: [2g.10gb@0, 1g.5gb@2, 1g.5gb@3, 3g.20gb@4]
nova_conf: |
  [devices]
  enabled_mdev_types = nvidia-474, nvidia-475, nvidia-476

  [mdev_nvidia-474]
  mdev_class = CUSTOM_MIG_1G_5GB
  device_addresses = 0000:42:00.4, 0000:42:00.5, 0000:42:01.1, 0000:42:01.2

  [mdev_nvidia-475]
  mdev_class = CUSTOM_MIG_2G_10GB
  device_addresses = 0000:42:00.6

  [mdev_nvidia-476]
  mdev_class = CUSTOM_MIG_3G_20GB
  device_addresses = 0000:42:00.7
mdevs:
  - uuid: e94a6d17-80b3-4c25-b6f8-0d7e21a3c540
    vf: "0000:42:00.7"
    type: nvidia-475
    defined: true
providers:
  - class: CUSTOM_MIG_2G_10GB
    vfs: ["0000:42:01.0"]
