"""The configuration: where servers come from, files as people save them, mistakes, and reloading."""

import contextlib
import shutil
import socket
from dataclasses import replace

import pytest
from support import suites
from support.harness import YONDER, run
from support.pools import MIB, REFUSED, Network, Node, User, tenant


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Node(folder)) for _ in range(3)]


def rcuda(*devices):
    return {"RCUDA_DEVICE_COUNT": len(devices), **{f"RCUDA_DEVICE_{i}": text for i, text in enumerate(devices)}}


def test_the_flag_beats_the_variable_which_beats_rcudas_which_beat_the_file(nodes, tmp_path):
    a, b, c = (node.address for node in nodes)
    config = tmp_path / "yonder/yonder.conf"
    config.parent.mkdir()
    shutil.copy(nodes[0].key, config.parent)
    config.write_text(f"[client]\nserver = {a}\nkey = admin.key\n")
    user, legacy = User(None, None, env={"XDG_CONFIG_HOME": tmp_path}), rcuda(b.replace(":", "@"))
    assert user.placed() == [a]
    assert user.placed(**legacy) == [b]
    assert user.placed(**legacy, YONDER_SERVERS=c) == [c]
    assert user.placed("--server", a, **legacy, YONDER_SERVERS=c) == [a]
    assert "ready" in user.do("run", "sh", "-c", f'cd / && "{suites.program("steps")}" launches')


def test_lists_of_servers_as_people_write_them(nodes, tmp_path):
    addresses = [node.address for node in nodes]
    for separator in (",", ", ", " ", "\n", "\r\n"):
        user = replace(nodes[0].admin, servers=separator.join(addresses) + separator)
        assert [server["server"] for server in user.status()] == addresses
    config = tmp_path / "pool.conf"
    config.write_text("[client]\n" + "".join(f"servers = {address}\n" for address in addresses))
    user = User(nodes[0].key, None, env={"YONDER_CONFIG": config})
    assert sorted(user.placed("--gpus", "3")) == sorted(addresses)


def test_named_devices_are_leased_in_the_order_given(nodes):
    a, b, _ = (node.address for node in nodes)
    user = User(nodes[0].key, None)
    assert user.placed("--server", f"{b}/0,{a}/0") == [b, a]
    assert user.placed(**rcuda(f"{b.replace(':', '@')}:0", a.replace(":", "@"))) == [b, a]
    assert "names 2 devices" in user.refusal("--server", f"{b}/0,{a}/0", "--gpus", "1")
    assert "a /GPU after every server" in user.refusal("--server", f"{b}/0,{a}")


def test_rcudas_variables_work_without_yonder_run(nodes):
    env = {**nodes[0].client_environment(), **rcuda(nodes[0].address.replace(":", "@") + ":0"), "YONDER_SERVERS": ""}
    result = run([suites.program("steps"), "launches"], {name: str(value) for name, value in env.items()})
    assert result.returncode == 0 and "ready" in result.stdout, result


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"RCUDA_DEVICE_COUNT": "two"}, 'RCUDA_DEVICE_COUNT is "two"'),
        ({**rcuda("127.0.0.1@1"), "RCUDA_DEVICE_COUNT": 2}, 'RCUDA_DEVICE_1 is "". Use HOST[@PORT][:GPU]'),
        (rcuda("127.0.0.1:8308"), 'RCUDA_DEVICE_0 is "127.0.0.1:8308". Use HOST[@PORT][:GPU]'),
    ],
)
def test_a_mistake_in_rcudas_variables(key, variables, complaint):
    assert complaint in User(key, None, env=variables).refusal()


def test_a_name_with_many_addresses_is_a_pool(tmp_path):
    with contextlib.ExitStack() as stack:
        network = Network(stack)
        hosts = [f"127.0.0.{number}" for number in (2, 3, 4)]
        network.set_hosts("".join(f"{host} gpus.test\n" for host in hosts))
        for host in hosts[:2]:
            node = stack.enter_context(Node(tmp_path, "", "--listen", host, prefix=network.prefix))
        user = User(node.key, "gpus.test", network.prefix, {"RESOLV_MULTI": "on"})
        assert ["error" in server for server in user.status()] == [False, False, True]
        assert sorted(user.placed("--gpus", "2")) == ["127.0.0.2:8308", "127.0.0.3:8308"]
        assert replace(user, servers=None).placed(**rcuda("127.0.0.3")) == ["127.0.0.3:8308"]
        result = replace(user, servers="misspelt.test,127.0.0.2").attempt("run", "true")
        assert result.returncode == 0 and 'skipping a server: cannot find the host "misspelt.test"' in result.stderr


def test_two_addresses_of_one_server_count_once(nodes):
    user = nodes[0].admin.of(nodes[0], nodes[0].address.replace("127.0.0.1", "localhost"))
    assert len(user.status()) == 1 and "Ask for less" in user.refusal("--gpus", "2")


def test_a_server_that_is_down_or_silent_is_skipped_with_a_warning(nodes):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        down, mute = (f"127.0.0.1:{port.getsockname()[1]}" for port in (closed, silent))
        result = nodes[0].admin.of(down, mute, nodes[0]).attempt("run", "--device", "cpu", "printenv", "YONDER_LEASE")
        assert result.returncode == 0 and nodes[0].address in result.stdout, result
        assert f"skipping a server: cannot reach a server at {down}" in result.stderr and mute in result.stderr
        assert f"cannot reach a server at {down}" in nodes[0].admin.of(f"{down}/0", f"{nodes[0].address}/0").refusal()
        assert "none of the 2 servers can be used" in nodes[0].admin.of(down, down).refusal("--wait", "--grace", "3")


CLEAN = "[server]\nscheduler = least-attained\n\n[tenant ann]\nkey = ann.key\ndefault-memory = 1G\n"
FORMS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "byte-order mark": f"\ufeff{CLEAN}",
    "no last line break": CLEAN.rstrip(),
    "letter case": "[Server]\nSCHEDULER=Least-Attained\n[TENANT ann]\nKey = ann.key\nDefault_Memory = 1gb\n",
    "comments and quotes": "# ours\n[server] ; all\n  scheduler: 'least-attained' # fair\n"
    '[ tenant "ann" ]\n\tkey = "ann.key"\ndefault memory = "1 GiB"  \n',
    "no-break spaces": CLEAN.replace(" ", "\u00a0"),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_configuration_as_people_save_it(tmp_path, form):
    config = tmp_path / "saved.conf"
    config.write_bytes(FORMS[form].encode())
    run([YONDER, "keygen", tmp_path / "ann.key"])
    with Node(tmp_path, "", "--config", config) as node, node.user("ann").holding():
        (status,) = node.admin.status()
    assert (status["scheduler"], status["leases"][0]["memory"]) == ("least-attained", 1024 * MIB)


MISTAKES = [
    (b"listen = 127.0.0.1:0\n", 1, "this belongs in a section"),
    (b"[servre]\n", 1, "there is no such section"),
    (b"[server]\n\nwarm 3\n", 3, "Write NAME = VALUE"),
    (b"[server]\nwarn = 3\n", 2, '[server] has no "warn"'),
    (b"[server]\r\n# note\r\nwarm = many\r\n", 3, 'warm is "many". Use a whole number'),
    (b"[server]\nwarm = 1\nWARM = 2\n", 3, "the first is on line 2"),
    (b"[server]\nlog = loud\n", 2, 'log is "loud". Use one of'),
    (b"[server]\nwatts = 1,5\n", 2, "a number of watts"),
    (b"[tenant ann]\nmemory = 8G\n[server]\n", 1, 'tenant "ann" has no key'),
    (b"[tenant ann]\nkey = absent.key\n", 2, "cannot be used"),
    (b"[tenant bob]\nkey = ann.key\n", 2, 'this is a key of tenant "ann"'),
    (b"[tenant ann]\nkey = ann.key\nmemory = 8\n", 3, "a size of 1M or more"),
    (b"[tenant ann]\nkey = ann.key\nshare = 0.3\n", 3, "from 1 to 100"),
    (b"[tenant ann]\nkey = ann.key\n[tenant ann]\n", 3, "has a section already"),
    (b'[tenant a"} 1]\n', 1, "write [tenant NAME]"),
    ("[server]\nwarm = 1\n".encode("utf-16"), 1, "Save the file as UTF-8"),
]


@pytest.mark.parametrize(("text", "line", "complaint"), MISTAKES, ids=[mistake[2] for mistake in MISTAKES])
def test_a_mistake_is_named_by_file_and_line(tmp_path, text, line, complaint):
    config = tmp_path / "bad.conf"
    config.write_bytes(text)
    run([YONDER, "keygen", tmp_path / "ann.key"])
    result = run([YONDER, "serve", "--listen", "127.0.0.1:0", "--config", config], timeout=20)
    last = result.stderr.splitlines()[-1]
    assert result.returncode == 2 and f"{config}:{line}: " in last and complaint in last, result


def test_a_reload_changes_tenants_and_ceilings_and_spares_running_jobs(tmp_path):
    with Node(tmp_path, tenant("ann", gpus=1)) as node:
        ann, bob = node.user("ann"), node.user("bob")
        assert "refused key" in bob.refusal()
        with ann.start("run", suites.program("steps"), "launches") as job:
            job.expect("ready")
            with ann.queueing(1) as lucky, ann.queueing(2, "--share", "60") as unlucky:
                assert "with 3 tenants" in node.reload(tenant("ann", gpus=2, share=50) + tenant("bob"))
                lucky.expect("held")
                result = unlucky.finish()
                assert result.returncode == REFUSED and "a share of 50" in result.stderr, result
            bob.do("run", "true")
            job.tell(2)
            assert "done 2" in job.finish().stdout


def test_a_bad_reload_leaves_the_old_configuration(tmp_path):
    with Node(tmp_path, tenant("ann", share=10)) as node:
        for text, line in ((tenant("ann", share="all"), 3), ("[server]\nscheduler = fair\n" + tenant("ann"), 2)):
            said = node.reload(text)
            assert f"{node.config}:{line}: " in said and "stays as it was" in said
            assert "a share of 10" in node.user("ann").refusal("--share", "11")
        said = node.reload("[server]\nscheduler = least-attained\nmetrics = 127.0.0.1:0\n" + tenant("ann"))
        assert 'the change to "metrics" takes effect when the server starts again' in said
        assert node.user("ann").status()[0]["scheduler"] == "least-attained"


def test_a_key_is_rotated_and_then_revoked_with_no_restart(tmp_path):
    with Node(tmp_path, tenant("ann")) as node, contextlib.ExitStack() as stack:
        old, new = node.user("ann"), node.user("ann.new")
        doomed = stack.enter_context(old.start("run", "--share", "50", suites.program("steps"), "launches"))
        doomed.expect("ready")
        node.reload(tenant("ann") + "key = ann.new\n")
        spared = stack.enter_context(new.start("run", suites.program("steps"), "launches"))
        spared.expect("ready")
        doomed.tell(1)
        doomed.expect("done 1")
        waiter = stack.enter_context(old.queueing(1, "--share", "60"))
        node.reload(tenant("ann", key="ann.new"))
        assert "refused key" in old.refusal()
        assert waiter.finish().returncode == REFUSED
        doomed.tell(1000000000)
        assert doomed.finish().returncode == 3
        new.do("run", "--wait", "--share", "100", "true")
        spared.tell(2)
        assert "done 2" in spared.finish().stdout
