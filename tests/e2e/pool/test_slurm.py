"""The SPANK plugin under Slurm's own daemons, which run in a network and a table of processes of their own."""

import contextlib
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from support import suites
from support.harness import BUILD, ROOT, Process, run, sanitizer_environment, wait_until
from support.pools import HOLD, Node, User, shell, tenant

PLUGIN = BUILD / "lib/yonder/yonder-slurm.so"
SLURM_CONF = """
ClusterName=test
SlurmctldHost=node(127.0.0.2)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
PlugStackConfig={folder}/plugstack.conf
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
JobSubmitPlugins=lua
Licenses=yonder:2,other:1
NodeName=node NodeAddr=127.0.0.2 CPUs=8 State=UNKNOWN
PartitionName=all Nodes=node Default=YES
"""


class Cluster:
    """One node, and a pool of two servers with a device each."""

    def __init__(self, stack, folder):
        self.folder = folder
        # Every process of the cluster ends with the holder, which also reaps the orphans.
        holder = stack.enter_context(Process(["unshare", "-nmupf", "--kill-child", "sh", "-c", "echo held; cat; :"]))
        holder.expect("held")
        spaces = f"/proc/{holder.popen.pid}/ns"
        self.prefix = ["nsenter", "-n", "-m", "-u", "-t", str(holder.popen.pid), f"--wd={folder}"]
        inside = [*self.prefix, f"--pid={spaces}/pid_for_children", "unshare", "--mount-proc"]
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "plugstack.conf").write_text(f"required {PLUGIN} --exclusive\n")
        (folder / "hosts").write_text("127.0.0.1 localhost\n127.0.0.2 node\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        shutil.copy(ROOT / "integrations/slurm/job_submit.lua", folder)
        network = "ip link set lo up; ip address add 127.0.0.2/8 dev lo; hostname node; mount --bind hosts /etc/hosts"
        shell(self.prefix, f"{network}; mkdir state spool")
        self.nodes = [stack.enter_context(Node(folder, tenant("ann"), prefix=self.prefix)) for _ in range(2)]
        self.admin = User(self.nodes[0].key, None, self.prefix).of(*self.nodes)
        self.env = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "YONDER_SERVERS": self.admin.servers,
            "YONDER_KEY": "ann.key",
            "ASAN_OPTIONS": "detect_leaks=0",
        }
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        stack.enter_context(Process([*inside, daemon("munged"), "-Ff", f"--socket={folder}/munge.socket", *files]))
        assert wait_until((folder / "munge.socket").exists)
        start = {"SLURM_CONF": self.env["SLURM_CONF"]}
        stack.enter_context(Process([*inside, daemon("slurmctld"), "-D"], start)).expect("Running as primary")
        stack.enter_context(Process([*inside, daemon("slurmd"), "-D", "-N", "node"], start))
        assert wait_until(lambda: self.is_idle(), 60)

    def start(self, *words, **env):
        return Process([*self.prefix, *words], {**self.env, **env})

    def attempt(self, *words, **env):
        return run([*self.prefix, *words], {**self.env, **env})

    def do(self, *words):
        result = self.attempt(*words)
        assert result.returncode == 0, result
        return result.stdout

    def submit(self, script, *flags, **env):
        (self.folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
        result = self.attempt("sbatch", "--parsable", *flags, "job.sh", **env)
        assert result.returncode == 0, result
        return result.stdout.strip()

    def output(self, job):
        path = self.folder / f"slurm-{job}.out"
        return path.read_text() if path.exists() else ""

    def show(self, job, fields):
        return self.do("squeue", "--noheader", "--states=all", "--jobs", job, "--format", fields).strip()

    def outcome(self, job):
        assert wait_until(lambda: self.show(job, "%T") in ("COMPLETED", "FAILED", "CANCELLED"), 60), self.output(job)
        return self.show(job, "%T")

    def is_idle(self):
        return self.attempt("sinfo", "--noheader", "--format", "%T").stdout == "idle\n"


def daemon(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")


def cuda_program():
    """Prints "done 2" if it has a device."""
    preload = " ".join(f"{name}={value}" for name, value in sanitizer_environment().items())
    return f"echo 2 | {preload} '{suites.program('steps')}' launches"


@pytest.fixture(scope="module")
def shared_cluster():
    if not PLUGIN.exists() or not all(map(daemon, ["munged", "slurmctld", "slurmd", "srun"])):
        pytest.skip("Slurm is not installed: run scripts/setup --test")
    if os.geteuid() != 0 or run(["unshare", "-nmupf", "--mount-proc", "true"]).returncode != 0:
        pytest.skip("slurmd needs root, and the test needs namespaces")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="yonder-slurm-") as folder, contextlib.ExitStack() as stack:
        yield Cluster(stack, Path(folder))


@pytest.fixture
def cluster(shared_cluster):
    yield shared_cluster
    assert wait_until(lambda: not shared_cluster.admin.leases(), 30), "a lease has outlived its job"
    assert wait_until(shared_cluster.is_idle, 30), "the node is still busy, or has been drained"


def test_a_job_waits_for_a_licence_and_then_runs(cluster):
    with cluster.start("srun", "--yonder-gpus=2", *HOLD) as first:
        first.expect("held")
        assert [(lease["tenant"], lease["exclusive"]) for lease in cluster.admin.leases()] == [("ann", True)] * 2
        job = cluster.submit(f"#SBATCH --yonder-gpus=1 -L other\n{cuda_program()}")
        assert wait_until(lambda: cluster.show(job, "%T %r") == "PENDING Licenses"), cluster.show(job, "%T %r")
        assert sorted(cluster.show(job, "%W").replace("other:1", "other").split(",")) == ["other", "yonder:1"]
        assert not any(server["waiting"] for server in cluster.admin.status())
        assert first.finish().returncode == 0
    assert cluster.outcome(job) == "COMPLETED" and "done 2" in cluster.output(job), cluster.output(job)


def test_all_steps_and_tasks_of_a_job_share_its_lease(cluster):
    step = f'sh -c "printenv YONDER_LEASE; {cuda_program()}"'
    script = f"printenv YONDER_LEASE; srun -n2 {step} && srun -n1 --export=NONE /bin/{step}; wait"
    job = cluster.submit(script, "--yonder-gpus=1", "-n2", YONDER_LEASE="another job's", SLURM_YONDER_JOB="999")
    assert cluster.outcome(job) == "COMPLETED" and cluster.output(job).count("done 2") == 3, cluster.output(job)
    leases = re.findall(r"\w+@\S+", cluster.output(job))
    assert len(leases) == 4 and len(set(leases)) == 1


def test_a_step_in_an_allocation_gets_the_devices_that_the_allocation_asked_for(cluster):
    output = cluster.do("salloc", "--yonder-gpus=2", "srun", "sh", "-c", "echo $YONDER_LEASE; squeue -h -o %W")
    assert output.count("@") == 2 and output.endswith("\nyonder:2\n")


def test_a_job_without_the_option_is_left_alone(cluster):
    assert cluster.do("srun", "sh", "-c", 'echo "[$YONDER_LEASE]"; squeue -h -j $SLURM_JOB_ID -o %W') == "[]\n(null)\n"


def test_a_cancelled_job_keeps_its_lease_while_it_cleans_up_and_no_longer(cluster):
    job = cluster.submit(f'trap "{cuda_program()}; exit" TERM; echo held; sleep 100 & wait', "--yonder-gpus=1")
    assert wait_until(lambda: "held" in cluster.output(job), 30)
    assert [lease["program"] for lease in cluster.admin.leases()] == [f"slurm-{job}"]
    cluster.do("scancel", job)
    assert cluster.outcome(job) == "CANCELLED" and "done 2" in cluster.output(job), cluster.output(job)


def test_the_lease_ends_when_a_script_or_srun_is_killed(cluster):
    assert cluster.outcome(cluster.submit("kill -9 $$", "--yonder-gpus=2")) == "FAILED"
    with cluster.start("srun", "--yonder-gpus=2", *HOLD) as srun:
        srun.expect("held")
        srun.popen.kill()
        assert wait_until(lambda: not cluster.admin.leases(), 30)
        cluster.do("scancel", "--user=root")


def test_a_wait_for_a_device_that_is_held_outside_slurm_can_be_given_up(cluster):
    with cluster.admin.holding("--gpus", "2"):
        job = cluster.submit("echo ran", "--yonder-gpus=1")
        with cluster.start("srun", "--yonder-gpus=1", "echo", "ran") as srun:
            srun.expect("in the queue")
            os.killpg(srun.popen.pid, signal.SIGINT)
            result = srun.finish()
        assert result.returncode != 0 and not result.timed_out and result.stdout == "", result
        assert wait_until(lambda: "in the queue" in cluster.output(job), 30)
        cluster.do("scancel", job)
        assert cluster.outcome(job) == "CANCELLED" and "ran" not in cluster.output(job)
        assert wait_until(lambda: not any(server["waiting"] for server in cluster.admin.status()))


def test_a_job_that_can_have_no_lease_fails_with_the_reason(cluster):
    job = cluster.submit("echo ran", "--yonder-gpus=1", YONDER_KEY="absent.key")
    result = cluster.attempt("srun", "--yonder-gpus=1", "echo", "ran", YONDER_KEY="absent.key")
    assert cluster.outcome(job) == "FAILED" and result.returncode != 0
    for output in (cluster.output(job), result.stdout + result.stderr):
        assert 'cannot open key "absent.key"' in output and "ran\n" not in output, output
    assert "Use a whole number" in cluster.attempt("srun", "--yonder-gpus=two", "true").stderr
    assert "license" in cluster.attempt("sbatch", "--yonder-gpus=3", "job.sh").stderr
