"""Prints whether Nova's start-up takes each folder on its input. Runs under any Nova's Python."""

import inspect
import json
import logging
import sys
import warnings


def start(folder):
    """The parts of it that read [pci] and provider.yaml, and need no hypervisor."""
    import nova.conf
    from nova.compute import manager, provider_config
    from nova.pci import request, whitelist

    conf = nova.conf.CONF
    conf.clear()
    conf([f"--config-file={folder}/nova.conf"], project="nova", default_config_dirs=[])
    name = "device_spec" if "device_spec" in conf.pci else "passthrough_whitelist"
    specs = whitelist.Whitelist(conf.pci[name])
    if "get_alias_from_config" in inspect.getsource(manager.ComputeManager.init_host):
        request.get_alias_from_config.cache_clear()
        request.get_alias_from_config()
    if "report_in_placement" in conf.pci and conf.pci.report_in_placement:
        from nova.compute import pci_placement_translator

        pci_placement_translator.ensure_no_dev_spec_with_devname(specs.specs)
    found = provider_config.get_provider_configs(conf.compute.provider_config_location)
    return {
        key: sorted(set(it.get("traits", {}).get("additional", []))) for key, it in found.items()
    }


def attempt(folder):
    try:
        return start(folder)
    except (Exception, SystemExit):
        return None


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    from nova import objects

    objects.register_all()
    json.dump([attempt(folder) for folder in json.load(sys.stdin)], sys.stdout)
