"""nova.conf and nova-mig.conf as files."""

import os
import subprocess
import sys
import time
from pathlib import Path

import fixtures
import testtools

from nova_mig.conf import options
from nova_mig.errors import BadInput
from nova_mig.systems.formats import yaml_file
from nova_mig.systems.linux.root import Root
from nova_mig.systems.nova import nova_conf
from tests.support import scenarios as s

SECRET = "hunter2"


class FileTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)


class ParsedNovaConf(FileTest):
    def types(self, arguments, **environment):
        return [group.type for group in nova_conf.read(arguments, environment).config.groups]

    def enabling(self, name, kind):
        return self.write(name, f"[devices]\nenabled_mdev_types = {kind}\n")

    def test_it_looks_where_nova_compute_does(self):
        for name in (
            "nova.conf",
            "nova-compute.conf",
            "nova.conf.d/a.conf",
            "nova-compute.conf.d/a.conf",
        ):
            self.enabling(f".nova/{name}", name)
            self.assertEqual([name], self.types([], HOME=str(self.folder)))

    def test_a_named_file_leaves_the_usual_folder_unless_it_may_be_a_copy(self):
        self.enabling(".nova/nova.conf.d/a.conf", "drop-in")
        beside, away = ([("--config-file", self.write(n, ""))] for n in (".nova/a", "kolla/a"))
        home = {"HOME": str(self.folder)}
        self.assertEqual((["drop-in"], []), (self.types(beside, **home), self.types(away, **home)))
        self.assertEqual(2, len(nova_conf.read(away, home, command_line=True).files))

    def test_files_and_folders_apply_in_the_order_given(self):
        self.enabling("d/10-a.conf", "ten")
        self.enabling("d/9-a.conf", "nine")
        pair = [
            ("--config-file", self.enabling("a.conf", "file")),
            ("--config-dir", f"{self.folder}/d"),
        ]
        self.assertEqual((["nine"], ["file"]), (self.types(pair), self.types(pair[::-1])))

    def test_nova_computes_environment_wins_and_ours_does_not(self):
        name, arguments = (
            "OS_DEVICES__ENABLED_MDEV_TYPES",
            [("--config-file", self.enabling("a.conf", "file"))],
        )
        self.useFixture(fixtures.EnvironmentVariable(name, "ours"))
        self.assertEqual(
            (["file"], ["its"]), (self.types(arguments), self.types(arguments, **{name: "its"}))
        )

    def test_errors_name_the_line_and_quote_no_secret(self):
        auth = "[placement]\nauth_type = password\nauth_url = http://k.invalid\nusername = nova\n"
        for content, line in (
            (f"{auth}password = ab${SECRET}\n", 5),
            (f"{auth}password {SECRET}\n", 5),
            (f"password = {SECRET}\n", 1),
            (f"\ufeff{auth}", 1),
            (f"{auth}# caf\xe9 {SECRET}\n".encode("latin-1"), 5),
        ):
            path = self.write("nova.conf", content)
            conf = nova_conf.read([("--config-file", path)], {})
            self.assertEqual([f"{path}:{line}"], [m.where for m in conf.config.mistakes])
            self.assertNotIn(SECRET, repr(conf))

    def test_a_file_that_is_not_ini_at_all(self):
        for content in ("no\n" * 100_000, "[DEFAULT]\n".encode("utf-16"), "#" * (5 << 20)):
            path = self.write("nova.conf", content)
            error = self.assertRaises(BadInput, nova_conf.read, [("--config-file", path)], {})
            self.assertIn(path, str(error))

    def test_links_stay_inside_a_containers_root(self):
        self.enabling("venv/etc/nova.conf", "inside")
        (self.folder / "etc").mkdir()
        (self.folder / "etc/nova").symlink_to("/../../venv/etc")
        conf = nova_conf.read([], {}, Root(str(self.folder)))
        self.assertEqual((f"{self.folder}/venv/etc/nova.conf",), conf.files)

    def test_a_swallowed_password_stays_out_of_the_model(self):
        for tail in (f"\n password = {SECRET}", f",\n password: {SECRET}", f"\n pw = a,{SECRET}"):
            path = self.write("nova.conf", s.conf({s.TYPE_1G: [s.VF0]}, classes={}).rstrip() + tail)
            self.assertNotIn(SECRET, repr(nova_conf.read([("--config-file", path)], {})))

    def test_nor_is_one_passed_on_in_another_value(self):
        for line in (
            "[placement]\nauth_type = password\nauth_url = http://k",
            "[placement]\nvalid_interfaces = internal",
            "[libvirt]\nconnection_uri = qemu:///system",
        ):
            path = self.write("nova.conf", f"{line}\n  password = {SECRET}\n")
            conf = nova_conf.read([("--config-file", path)], {})
            (mistake,) = conf.config.mistakes
            self.assertEqual(f"{path}:{line.count(chr(10)) + 1}", mistake.where)
            used = (conf, conf.libvirt_uri, dict(conf.options.placement))
            self.assertNotIn(SECRET, repr(used))

    def test_a_link_that_is_moved_counts_as_a_change(self):
        old = self.enabling("old/nova.conf", "old")
        (self.folder / "nova.conf").symlink_to("current/nova.conf")
        time.sleep(0.02)  # The kernel's clock for files is coarse.
        (self.folder / "current").symlink_to("old")
        conf = nova_conf.read([("--config-file", str(self.folder / "nova.conf"))], {})
        self.assertEqual((self.folder / "current").lstat().st_ctime, conf.changed_at)
        self.assertGreater(conf.changed_at, Path(old).stat().st_ctime)


class OurOptions(FileTest):
    def test_a_file_as_people_save_it(self):
        text = "[default]\r\nSettle_Time=0.5 # s\r\nexclude_addresses = 00000000:4A:00.0 ,\r\n"
        loaded = options.load([self.write("nova-mig.conf", text.encode("utf-8-sig"))])
        self.assertEqual((0.5, ("0000:4a:00.0",)), (loaded.settle_time, loaded.exclude_addresses))

    def test_no_item_of_a_list_is_lost(self):
        for text in (
            f"{s.VF0}\nexclude_addresses = {s.VF1}",
            f"{s.VF0},{s.VF1} # why; and more",
            f"{s.VF0},\n  ; {s.VF2},\n  {s.VF1}",
        ):
            loaded = options.load([self.write("a.conf", f"[DEFAULT]\nexclude_addresses = {text}")])
            self.assertEqual((s.VF0, s.VF1), loaded.exclude_addresses, text)
        twice = s.vf_types({s.TYPE_1G: [s.VF0]}) + s.vf_types({s.TYPE_1G: [s.VF1]})
        self.assertEqual([s.VF0, s.VF1], list(options.load([self.write("a.conf", twice)]).vf_types))

    def test_a_semicolon_after_an_item_is_not_guessed_at(self):
        for key, text in (
            ("exclude_addresses", f"{s.VF0} ; {s.VF1}"),
            ("exclude_addresses", f"{s.VF0};{s.VF1}"),
            ("exclude_addresses", f"{s.VF0},\n  {s.VF1} ; spare"),
            ("keep_free", "1g.5gb:1 ; 2g.10gb:1"),
        ):
            path = self.write("a.conf", f"[DEFAULT]\n{key} = {text}")
            error = str(self.assertRaises(BadInput, options.load, [path]))
            self.assertIn(f"{path}:2: {key}: a ; follows an item. Use , between", error)
        path = self.write("a.conf", "[DEFAULT]\ninterval = 5 ; seconds")
        self.assertEqual(5, options.load([path]).interval)

    def test_each_encoding_that_an_editor_marks(self):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
            path = self.write("a.conf", "[DEFAULT]\nstate_dir = /café".encode(encoding))
            self.assertEqual("/café", options.load([path]).state_dir, encoding)

    def test_a_path_has_the_same_bytes_in_any_locale(self):
        path = self.write("a.conf", "[DEFAULT]\nstate_dir = /var/lib/café".encode())
        script = (
            "import os, sys; from nova_mig.conf import options; "
            "os.write(1, os.fsencode(options.load(sys.argv[1:]).state_dir))"
        )
        ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        printed = subprocess.check_output([sys.executable, "-c", script, path], env=ascii_only)
        self.assertEqual("/var/lib/café".encode(), printed)

    def test_the_limit_on_groups(self):
        def with_groups(number):
            groups = (f"[layout_{n}]\ngpus = A{n}\nslices = 1g.5gb\n" for n in range(number))
            return [self.write("a.conf", "[DEFAULT]\nmode = repair\n" + "".join(groups))]

        self.assertEqual(256, len(options.load(with_groups(256)).layouts))
        error = str(self.assertRaises(BadInput, options.load, with_groups(257)))
        self.assertIn("a.conf:772: more than the limit of 256 groups", error)

    def test_a_variable_beats_the_file_and_is_checked_too(self):
        path = self.write("a.conf", "[DEFAULT]\nmode = repair")
        self.useFixture(fixtures.EnvironmentVariable("OS_DEFAULT__MODE", "observe"))
        self.assertFalse(options.load([path]).repairs)
        for name in ("INTERVAL", "EXCLUDE_ADDRESSES", "KEEP_FREE", "CLASS_RULES"):
            with fixtures.EnvironmentVariable(f"OS_DEFAULT__{name}", "?:?"):
                self.assertIn(
                    "OS_DEFAULT__", str(self.assertRaises(BadInput, options.load, [path]))
                )

    def test_a_folder_is_read_in_order_after_the_files(self):
        for name, number in (("main", 1), ("d/b.conf", 3), ("d/a.conf", 2), ("d/c.conf.old", 4)):
            self.write(name, f"[DEFAULT]\ninterval = {number}\nexclude_addresses = {s.vf(number)}")
        loaded = options.load([str(self.folder / "main")], [str(self.folder / "d")])
        self.assertEqual((3, (s.VF1, s.VF2, s.VF3)), (loaded.interval, loaded.exclude_addresses))
        self.assertRaises(BadInput, options.load, [], [str(self.folder / "main")])

    def test_a_yaml_value_that_does_not_suit_its_tag(self):
        for tag in ("bool", "int", "float", "timestamp", "set", "binary", "omap"):
            self.assertRaises(BadInput, yaml_file.load, self.write("a.yaml", f"a: !!{tag} x"))

    def test_stray_spaces_and_any_case_in_vfs(self):
        text = " [DEFAULT] # ours\n  mode = observe\n  interval = 5\n\t[Type_NVIDIA-474]\n"
        text += " VFS = 4A:00.4 ,\n    0000:4a:00.5\n"
        loaded = options.load([self.write("nova-mig.conf", text)])
        self.assertEqual((False, 5), (loaded.repairs, loaded.interval))
        self.assertEqual(
            dict.fromkeys(["0000:4a:00.4", "0000:4a:00.5"], s.TYPE_1G), loaded.vf_types
        )

    def test_mistakes_in_groups(self):
        many = ",".join(f"{bus:02x}:00.4" for bus in range(65))
        for text, words in (
            (f"[type_nvidia-1]\nvfs = {s.VF0}\n[type_nvidia-2]\nvfs = {s.VF0}", "already listed"),
            ("[type_nvidia_474]\nvfs =", "Did you mean [type_nvidia-474]?"),
            ("[type_nvidia-474]\ndevice_addresses =", "Did you mean vfs?"),
            ("[DEFAULT]\nvfs =", "Move it to a group like [type_nvidia-474]"),
            (f"[type_nvidia-474]\nvfs = {many}", "limit of 64 cards"),
            (f"[DEFAULT]\nlibvirt_uri = qemu://u:a${SECRET}@h/system", "written $$"),
        ):
            error = str(self.assertRaises(BadInput, options.load, [self.write("a.conf", text)]))
            self.assertIn(words, error)
            self.assertNotIn(SECRET, error)

    def test_labels_for_a_type(self):
        aggregate = "A0000000-0000-4000-8000-000000000000"
        text = f"[TYPE_nvidia-474]\ntraits = CUSTOM_A, CUSTOM_B\naggregates = {aggregate}\n"
        labels = options.load([self.write("nova-mig.conf", text)]).type_labels[s.TYPE_1G]
        self.assertEqual(f"CUSTOM_A, CUSTOM_B, {aggregate.lower()}", str(labels))
        for line in ("traits = gold", "traits = CUSTOM_NOVA_MIG_VERIFIED", "aggregates = rack1"):
            path = self.write("nova-mig.conf", f"[type_nvidia-474]\n{line}\n")
            self.assertIn(":2:", str(self.assertRaises(BadInput, options.load, [path])))

    def test_mistakes(self):
        for line, words in (
            ("exclude_adresses = x", "Did you mean exclude_addresses?"),
            ("exclude_addresses = 42:00", "not a PCI address"),
            ("settle_time = nan", "not a number"),
            ("settle_time = -1", "settle_time"),
            ("nova_release = yoga", "nova_release"),
            ("mode = watch", "repair"),
            ("log_fiel = x", "Did you mean log_file?"),
            ("state_dir = here", "state_dir"),
        ):
            path = self.write("nova-mig.conf", f"[DEFAULT]\n{line}\n")
            error = str(self.assertRaises(BadInput, options.load, [path]))
            self.assertIn(f"{path}:2:", error)
            self.assertIn(words, error)
