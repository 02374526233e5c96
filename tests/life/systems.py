"""The host in memory, where the real commands expect sysfs, NVML, libvirt and Placement."""

import contextlib
import functools
import json
import tempfile
import threading
from dataclasses import replace
from types import SimpleNamespace

from nova_mig.errors import Unavailable
from nova_mig.host.find_nova import LocatedNova
from nova_mig.host.host_systems import HostSystems
from nova_mig.lab.gpu import InUse, NoRoom
from nova_mig.model.gpu import Vgpu, VgpuParent
from nova_mig.model.health import Xids
from nova_mig.model.host import Domain
from nova_mig.model.nova import NovaCompute
from nova_mig.systems.linux.timer import Timer
from nova_mig.systems.nova import nova_conf
from nova_mig.systems.nova.authorities import Authorities
from nova_mig.systems.nova.deployments import Deployment
from nova_mig.systems.openstack.placement_api import PlacementApi
from tests.life.host import make_slice, type_of
from tests.life.placement import Refused
from tests.support import cards

_LEAST_WAIT = 12  # Seconds. A wait can overrun, and each poll costs a whole look.
_CAS = Authorities((), "nowhere")


@functools.lru_cache(256)
def parsed(text):
    with tempfile.NamedTemporaryFile("w", suffix=".conf") as stream:
        print(text, file=stream, flush=True)
        return nova_conf.read([("--config-file", stream.name)], {})


class MemorySystems(HostSystems):
    """It tells the witness of each look, wait and request, and makes each write inside it."""

    def __init__(self, host, nova, witness, run_dir):
        self._host, self._nova, self._witness, self.run_dir = host, nova, witness, run_dir
        self.timer = _Timer(host, witness)

    def require_root(self):
        pass

    def lock(self, seconds):
        return contextlib.nullcontext()

    def stop_on_signals(self):
        return threading.Event()

    def keep_notes(self, notes, host):
        pass

    def enabled_units(self, *names):
        return ()

    def boot_unit_enabled(self):
        return True

    def memory(self, running):
        return 1 << 21, 0

    def sriov_manage(self, name):
        return name

    def find_nova(self, options):
        self._witness.moment("look")
        host, nova, conf = self._host, self._nova, parsed(self._host.nova_conf.text)
        found = NovaCompute(conf.files, conf.config, host.release, None, nova.started_at, None)
        if nova.conf:
            starting = host.now - nova.started_at < options.nova_start_wait
            found = replace(found, started_with=parsed(nova.conf.text).config, starting=starting)
        return LocatedNova(found, conf, Deployment("memory", ()), _CAS, None, "memory:///")

    def libvirt(self, uri, seconds):
        return _Libvirt(self._host, self._witness)

    def placement(self, conf, authorities, seconds):
        return _PlacementApi(conf, PlacementAdapter(self._host, self._witness))

    def gpus(self):
        def unasked(card):
            gpu = cards.read(card, (), "not asked")
            return replace(gpu, fault=None, vfs=tuple(VgpuParent(p, ()) for p in card.parents))

        return sorted(map(unasked, self._host.machine.cards), key=lambda gpu: gpu.address), []

    def mdevs(self):
        active = (vgpu for vgpu in self._host.machine.vgpus.values() if vgpu.card.mdevs)
        found = (Vgpu(v.uuid, v.parent, v.type.id, True, False, False) for v in active)
        return sorted(found, key=lambda mdev: mdev.uuid)

    def mdev(self, uuid):
        return next((mdev for mdev in self.mdevs() if mdev.uuid == uuid), None)

    def is_being_removed(self, uuid, parent):
        return False

    def xids(self):
        return Xids(tuple((card.address, tuple(card.xids)) for card in self._host.machine.cards))

    def manager_runs(self):
        return self._host.manager_runs

    def announce(self, uuid):
        raise AssertionError("this libvirt misses no mdev")

    def read_cards(self, gpus, types, seconds):
        found = (self._host.card(gpu.address) for gpu in gpus)
        read = (cards.read(card, set(types), card.fault) for card in found)
        version = {"driver_version": self._host.driver}
        return [
            replace(gpu, hardware=gpu.hardware and replace(gpu.hardware, **version)) for gpu in read
        ]

    @contextlib.contextmanager
    def _changing(self, gpu, what):
        card = self._host.card(gpu.address)
        if card.fault:
            raise Unavailable(card.fault)
        with self._witness.writing(what, card):
            try:
                yield card
            except (OSError, InUse, NoRoom) as error:
                raise Unavailable(f"the driver answers {error!r}") from None

    def create_vgpu(self, gpu, vgpu, seconds):
        with self._changing(gpu, f"create the {vgpu.type} vGPU {vgpu.uuid} on {vgpu.vf}"):
            self._host.machine.create(vgpu.vf, vgpu.type, vgpu.uuid)

    def remove_vgpu(self, gpu, vgpu, seconds):
        with self._changing(gpu, f"remove the vGPU {vgpu.uuid}"):
            if vgpu.uuid not in self._host.machine.vgpus:
                raise OSError("no such vGPU")
            self._host.machine.remove(self._host.machine.vgpus[vgpu.uuid])

    def add_slice(self, gpu, place, seconds):
        with self._changing(gpu, f"create the slice {place}") as card:
            if not _at(card, place):
                make_slice(card, place.profile, place.start)

    def remove_slice(self, gpu, place, seconds):
        """With the check that the real one makes at the last moment."""
        with self._changing(gpu, f"destroy the slice {place}") as card:
            instance = _at(card, place)
            for vgpu in card.vgpus:
                told = (vgpu.open or not card.mdevs) and vgpu.instance not in (None, instance)
                if type_of(card, vgpu.type.id).profile_id == place.profile_id and not told:
                    raise Unavailable(f"the slice may be that of the vGPU {vgpu.uuid}")
            if instance:
                card.destroy_compute(instance)
                card.destroy_instance(instance)

    def enable_mig(self, gpu, seconds):
        with self._changing(gpu, "turn on MIG mode") as card:
            if not card.mig:
                _require_empty(card)
                card.mig = True

    def enable_vfs(self, gpu, program, seconds):
        with self._changing(gpu, "turn on the VFs") as card:
            if not card.vfs:
                _require_empty(card)
                self._host.machine.set_vfs(card, True)


def _at(card, place):
    there = (
        i for i in card.instances if (i.profile.id, i.start) == (place.profile_id, place.start)
    )
    return next(there, None)


def _require_empty(card):
    if card.vgpus or card.instances:
        raise Unavailable("the card has slices or vGPUs, which that would erase")


class _Timer(Timer):
    def __init__(self, host, witness):
        self._host, self._witness, self._alarms = host, witness, []

    def now(self):
        return self._host.now

    monotonic = now

    def wait(self, stop, seconds):
        self._host.now += max(seconds, _LEAST_WAIT)
        self._witness.moment("wait")
        for due, ring in self._alarms:
            if due <= self._host.now:
                ring()
        return stop.is_set()

    @contextlib.contextmanager
    def alarm(self, seconds, ring):
        self._alarms.append((self._host.now + seconds, ring))
        try:
            yield
        finally:
            self._alarms.pop()


class _Libvirt:
    def __init__(self, host, witness):
        self._own, self._witness = host, witness

    @property
    def _host(self):
        if "libvirt" in self._own.down:
            raise Unavailable("libvirt is down")
        return self._own

    def close(self):
        pass

    def hostname(self):
        return self._host.name

    def daemon_version(self):
        return self._own.versions[0]

    def qemu_version(self):
        return self._own.versions[1]

    def can_define(self):
        return True

    can_destroy = can_define

    def domains(self):
        return tuple(_domain(server) for server in self._host.servers.values() if server.vgpu)

    def mdevs(self, in_sysfs=()):
        host = self._host
        active = {
            (v.uuid, v.parent): v.type.id for v in host.machine.vgpus.values() if v.card.mdevs
        }
        found = {key: Vgpu(*key, kind, True, False, False) for key, kind in active.items()}
        for key, (kind, autostart) in host.definitions.items():
            found[key] = Vgpu(*key, active.get(key, kind), key in active, True, autostart)
        return list(found.values())

    def still_missed(self, uuids):
        return set()

    def wait_until_shown(self, mdev):
        shown = [found for found in self.mdevs() if (found.uuid, found.vf) == (mdev.uuid, mdev.vf)]
        wanted = [mdev] if mdev.active or mdev.defined else []
        assert shown == wanted, f"it waits in vain for libvirt to show {mdev}, and not {shown}"

    def define(self, mdev):
        host = self._host
        with self._witness.writing(f"define {mdev.uuid}", host.card(mdev.vf)):
            host.definitions[mdev.uuid, mdev.vf] = mdev.type, True

    def undefine(self, mdev):
        host = self._host
        with self._witness.writing(f"undefine {mdev.uuid}", host.card(mdev.vf)):
            host.undefine(mdev.uuid)

    def destroy(self, mdev):
        host = self._host
        with self._witness.writing(f"remove the vGPU {mdev.uuid}", host.card(mdev.vf)):
            vgpu = host.machine.vgpus[mdev.uuid]
            if vgpu.open or vgpu.card.fault:
                raise Unavailable("libvirt cannot destroy it")
            host.machine.remove(vgpu)


def _domain(server):
    domain = Domain(server.uuid, f"instance-{server.number:08x}", server.running, False, (), ())
    if server.card.mdevs:
        return replace(domain, mdevs=(server.vgpu,), live_mdevs=(server.vgpu,) * server.running)
    return replace(domain, devices=(server.parent,), live_devices=(server.parent,) * server.running)


class _PlacementApi(PlacementApi):
    def __init__(self, conf, adapter):
        self._open = lambda: adapter
        super().__init__(conf, _CAS, 600)

    def close(self):
        pass


class PlacementAdapter:
    """In the place of keystoneauth's adapter, or of its session."""

    auth = None

    def __init__(self, host, witness):
        self._host, self._witness = host, witness

    def get_endpoint(self, *auth, **filters):
        return "memory:///placement"

    def request(self, url, method, **more):
        if "placement" in self._host.down:
            raise OSError("connection refused")
        placement, body, status = self._host.placement, more.get("json"), 200
        writing = contextlib.nullcontext()
        if method != "GET":
            provider = placement.providers.get(f"{url}//".split("/")[2])
            what = f"{method} {url} of {provider and provider.name}: {body}"
            writing = self._witness.writing(what, provider=provider)
        with writing:
            try:
                answer = placement.answer(method, url, body)
            except Refused as refusal:
                answer, (status,) = {}, refusal.args
        if status == 200 and self._witness.moment("answer") == "garble":
            answer = {}
        content = json.dumps(answer).encode()
        return SimpleNamespace(status_code=status, ok=status == 200, content=content, headers={})
