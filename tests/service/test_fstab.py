import pwd

import pytest

from tests.support.programs import require

pytestmark = pytest.mark.slow


@pytest.fixture
def fstab(machine, public, public_programs):
    """Writes a table of one line, and gives the command that mounts it."""
    require("mount.fuse3")
    machine.sh(f"mount -n --bind {public_programs} /usr/local/bin")
    (public / "my lake").mkdir()

    def write(store, options):
        (public / "fstab").write_text(f"{store} {public}/my\\040lake fuse.lakefuse {options} 0 0\n")
        return f"mount -T {public}/fstab"

    return write


def test_a_line_mounts_with_its_options(machine, public, fstab):
    options = f"_netdev,nofail,x-systemd.after=a.mount,allow_other,cache_size=1M,state={public}/state"
    mount = fstab(public / "store", options)
    done = machine.sh(f"""
        cd {public}; {mount} -a; {mount} -a
        findmnt -rn -t fuse.lakefuse -o SOURCE,FS-OPTIONS
        mkdir 'my lake/hr'; echo 1 > 'my lake/hr/@main/a'
        lakefuse stats 'my lake' | grep -o 'of 1[.0]* MiB'
        umount 'my lake'
        {mount} -o ro '{public}/my lake'
        cat 'my lake/hr/@main/a'
        touch 'my lake/hr/@main/b' 2>&1 | grep -o Read-only || :
    """)
    listed, size, *rest = done.stdout.splitlines()
    assert listed.startswith(f"{public}/store ") and "allow_other" in listed
    assert size.endswith("MiB") and rest == ["1", "Read-only"]


def test_a_line_can_name_a_user_a_bucket_and_its_credentials(machine, public, fstab, minio_store):
    nobody = pwd.getpwnam("nobody").pw_uid
    variables = ",".join(f"env={name}={value}" for name, value in minio_store.env.items())
    mount = fstab(minio_store.url, f"setuid=nobody,allow_other,state={public}/home/state,{variables}")
    done = machine.sh(f"""
        cd {public}; mkdir home; chown nobody home 'my lake'; echo user_allow_other > /run/fuse.conf
        env -i PATH=/usr/local/bin:/usr/bin:/bin {mount} -a
        mkdir 'my lake/hr'
        stat -c %u /proc/$(tr -d ' ' < home/state/lock)
    """)
    assert done.stdout == f"{nobody}\n"
    assert any(item.key.startswith("repos/") for item in minio_store.open().list())


def test_an_unknown_option_is_refused(machine, public, fstab):
    refused = machine.sh(fstab(public / "store", "cachesize=1G") + " -a", check=False)
    assert refused.returncode and "no mount option 'cachesize=1G'" in refused.stderr
    assert not (public / "store").exists()
