about: A new host with two time-sliced cards. The A40 has SR-IOV, and the T4 has not.
host: gpu1.example
gpus:
  - {card: a40, address: "0000:42:00.0"}
  - {card: t4, address: "0000:81:00.0"}
