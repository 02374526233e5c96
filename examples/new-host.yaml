about: An A100 as it comes from the factory, with MIG mode off and no VFs. nova.conf maps nothing.
host: gpu1.example
gpus:
  - {card: a100-pcie-40gb, address: "0000:42:00.0", mig: false, vfs: false}
