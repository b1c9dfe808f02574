"""A slip in a variable, a file or a list gets what was meant or an error that names it, and never another device."""

import contextlib
import shlex
from dataclasses import replace

import pytest
from support.echo_link import ECHO_CLIENT
from support.harness import YONDER, run
from support.pools import Node, User

WHERE = "printenv YONDER_LEASE"


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pool")
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Node(folder)) for _ in range(2)]


def complaint(user, *flags, **env):
    result = user.attempt("run", *flags, "echo", "ran", **env)
    assert result.returncode != 0 and result.stdout == "" and "using a private one" not in result.stderr, result
    return result.stderr


def config_for(node, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"[client]\nserver = {node.address}\nkey = {node.key}\n")
    return path


def test_rcudas_devices_need_no_count(nodes):
    a, b = (node.address for node in nodes)
    devices = {"RCUDA_DEVICE_0": b.replace(":", "@"), "RCUDA_DEVICE_1": a.replace(":", "@") + ":0"}
    assert User(nodes[0].key, None).placed(**devices) == [b, a]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("RCUDA_DEVICE_1", 'RCUDA_DEVICE_0 is ""'),
        ("RCUDA_DEVICE0", '"RCUDA_DEVICE0" is set'),
        ("rcuda_device_0", '"rcuda_device_0" is set'),
        ("YONDER_SERVER", '"YONDER_SERVER" is set, and Yonder has no such variable. Name it YONDER_SERVERS'),
        ("yonder_servers", "Name it YONDER_SERVERS"),
        ("YODNER_SEVRERS", "Name it YONDER_SERVERS"),
        ("YONDER_HOST", "Name it YONDER_SERVERS"),
        ("YONDER_KEY_FILE", "Name it YONDER_KEY"),
        ("YONDER_CONF", "Name it YONDER_CONFIG"),
        ("YONDER_DEVICES", "Name it YONDER_DEVICE"),
    ],
)
def test_a_misspelt_variable_is_named_by_the_command_and_by_the_library(name, said):
    assert said in complaint(User(None, None), **{name: "127.0.0.1"})
    result = run([ECHO_CLIENT, "ping"], {name: "127.0.0.1"})
    assert result.returncode == 1 and said in result.stderr, result


def test_a_scripts_own_variables_do_no_harm(nodes):
    own = {"YONDER_SERVER": "elsewhere", "YONDER_PROJECT": "x", "WONDER_POLICY": "x"}
    assert User(nodes[0].key, None).placed("--server", nodes[0].address, **own) == [nodes[0].address]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[server]\nserver = 127.0.0.1\n", ':2: [server] has no "server". Move it under [client].'),
        ("[server]\nhost = 127.0.0.1\n", ':2: [server] has no "host"'),
        (
            "[tenant ann]\nkey = a.key\nservers = 127.0.0.1\n",
            ':3: [tenant NAME] has no "servers". Move it under [client]',
        ),
        ("[client]\nkey = a.key\n# server = 127.0.0.1\n", 'a.key" is set, but no server'),
    ],
)
def test_a_misplaced_setting_is_named(tmp_path, text, said):
    (tmp_path / "slip.conf").write_text(text)
    assert said in complaint(User(None, None), "--config", tmp_path / "slip.conf")


def test_a_server_warns_of_its_setting_under_client(tmp_path):
    with Node(tmp_path, "[client]\nledger = a.db\n") as node:
        assert ':2: [client] has no "ledger". Move it under [server].' in node.process.stderr()


def test_a_key_with_an_empty_list_starts_no_private_server_unless_asked(key):
    assert "YONDER_SERVERS is empty" in complaint(User(key, ""))
    assert User(key, "").do("run", "--device", "cpu", "echo", "ran") == "ran\n"


@pytest.mark.parametrize("place", [".config/yonder.conf", ".config/yonder/yonder.conf.txt", ".yonder.conf"])
def test_a_configuration_in_the_wrong_place_is_named(nodes, tmp_path, place):
    path = config_for(nodes[0], tmp_path / place)
    assert f'"{path}" names some' in complaint(User(None, None), HOME=tmp_path, XDG_CONFIG_HOME="")


def test_a_configuration_that_links_to_nothing_is_named(tmp_path):
    (tmp_path / "yonder").mkdir()
    (tmp_path / "yonder/yonder.conf").symlink_to(tmp_path / "unmounted")
    assert "cannot read the configuration" in complaint(User(None, None), XDG_CONFIG_HOME=tmp_path)


def leases_of_nested_run(outer, inner, before="true"):
    script = f"{WHERE}; cd /; {before}; {shlex.join(map(str, [YONDER, 'run', *inner]))} {WHERE}"
    return User(None, None).do("run", *outer, "sh", "-c", script).split()


def test_a_nested_run_keeps_the_outer_configuration(nodes, tmp_path, monkeypatch):
    config = config_for(nodes[0], tmp_path / "a.conf")
    monkeypatch.chdir(tmp_path)
    outer, inner = leases_of_nested_run(["--config", "a.conf"], ["--memory", "64M"])
    assert inner != outer and inner.endswith(nodes[0].address)
    for flags, before in (([], "true"), (["--config", config], "true"), ([], f"rm {config}")):
        outer, inner = leases_of_nested_run(["--config", "a.conf"], flags, before)
        assert inner == outer


def test_a_nested_run_that_names_another_pool_goes_there(nodes, tmp_path):
    a, b = (config_for(node, tmp_path / f"{i}.conf") for i, node in enumerate(nodes))
    for outer in (["--config", a], ["--device", "cpu"], ["--server", nodes[0].address, "--key", nodes[0].key]):
        assert leases_of_nested_run(outer, ["--config", b])[1].endswith(nodes[1].address)
    for before in (f"export YONDER_SERVERS={nodes[1].address}", f"export YONDER_CONFIG={b}"):
        assert leases_of_nested_run(["--config", a], [], before)[1].endswith(nodes[1].address)


def test_a_list_with_comments_and_ranges(nodes, tmp_path):
    a, b = (node.address for node in nodes)
    user = replace(nodes[0].admin, servers=f"# ours, see wiki/gpus\n{a}\n# {b} is under repair\n")
    assert [server["server"] for server in user.status()] == [a]
    assert f"YONDER_SERVERS={a}\n" in user.do("lease")
    ports = ",".join(address.partition(":")[2] for address in (a, b))
    (tmp_path / "ranges.conf").write_text(f"[client]\nserver = 127.0.0.[1]:[{ports}]#old\nserver = {a}\n")
    user = User(nodes[0].key, None, env={"YONDER_CONFIG": tmp_path / "ranges.conf"})
    assert [server["server"] for server in user.status()] == [a, b]
    assert 'in place of "slots=4"' in complaint(replace(user, servers=f"{a} slots=4"))
    assert "1 to 4096 servers" in complaint(replace(user, servers="127.0.[0-999999].[1-999999]"))
