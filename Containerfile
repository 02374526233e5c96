# podman build --tag nova-mig .    or    docker build --file Containerfile --tag nova-mig .
ARG BASE=debian:12-slim

FROM $BASE AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates gcc git libc6-dev libvirt-dev pkg-config python3-dev python3-venv
# The version comes from .git, if that is there.
COPY . /source
RUN python3 -m venv /opt/nova-mig && /opt/nova-mig/bin/pip install --no-cache-dir '/source[host]'

FROM $BASE
# Kolla-Ansible's libvirt asks for SASL. NVML must match the driver, so it comes from the host.
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates libsasl2-modules libvirt0 python3 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/nova-mig /opt/nova-mig
ENV PATH=/opt/nova-mig/bin:$PATH
CMD ["nova-mig-agent"]
