"""deploy/slurm.sh under a real Slurm, whose two nodes are namespaces on this machine."""

import os
import re
import time

import pytest

from tests.support.layouts import THREE_STEPS, assert_same_result, plan_of
from tests.support.private_host import private_host
from tests.support.processes import SECOND_NODE, wait_until, workers_once_training
from tests.support.programs import BRAID, ROOT, braid, command
from tests.support.saves import at_point, record_of, result_of, steps_logged, steps_saved

pytestmark = pytest.mark.slow

# The nodes claim the CPUs, memory and GPUs that the script asks for. Tracking by process group kills what a script
# leaves behind, as a cluster's cgroups do, and changes none of this machine's.
CONFIG = """
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1000
GresTypes=gpu
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# A requeued job waits for its credentials to expire, which takes two minutes by default.
AuthInfo=cred_expire=10
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName=node[1-2] CPUs=64 RealMemory=768000 Gres=gpu:8
PartitionName=DEFAULT Nodes=ALL
PartitionName=plain Default=YES
# Slurm does not requeue a job that it preempts here, so the script must.
PartitionName=grace GraceTime=60 PreemptMode=CANCEL
PartitionName=urgent PriorityTier=2
"""

# The packages lie over /usr, where their programs look for each other. Only this host sees that.
DAEMONS = f"""
mkdir -p links/sbin state /run/munge /run/gpus
for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm links/sbin/$name; done
mount -t overlay packages -o "lowerdir=$PWD/links:$BRAID_SLURM/usr:/usr" /usr
mount -t tmpfs own /sys/fs/cgroup
printf '127.0.0.1 localhost\\n10.7.0.1 node1\\n10.7.0.2 node2\\n' > hosts
mount --bind hosts /etc/hosts
for gpu in 0 1 2 3 4 5 6 7; do ln -s /dev/null /run/gpus/$gpu; done
echo 'Name=gpu File=/run/gpus/[0-7]' > gres.conf
echo CgroupPlugin=cgroup/v1 > cgroup.conf
hostname node1
{SECOND_NODE}
mungekey --keyfile /run/munge/key
munged --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
slurmctld -D &
slurmd -D &
$there unshare --uts --mount bash -ec 'hostname node2; mount -t tmpfs own /dev/shm; exec slurmd -D' &
"""

NEEDS = {
    "root outside a user namespace": "setpriv --clear-groups true",
    "overlay mounts": "mount -t overlay trial -o lowerdir=/run:/usr /usr",
    "virtual network links": "ip link add type veth",
}

TWO_NODES = ["--ntasks-per-node=1"]
ONE_NODE = ["--nodes=1", "--ntasks-per-node=2"]


class Cluster:
    """Runs one job of the script."""

    def __init__(self, host, folder):
        self.run = host.run
        self.output = folder / "slurm.out"
        self.brake = folder / "brake"

    def submit(self, job, *flags, brake="wait"):
        """While the file `brake` exists, the ranks wait at the end of a step, or with "slow" only pause there."""
        self.brake.touch()
        words = ["--parsable", f"--output={self.output}", *flags, ROOT / "deploy" / "slurm.sh", *command(**job)[1:]]
        self.id = self.run("sbatch", *words, env=at_point("step ended", brake, self.brake)).stdout.strip()

    def field(self, name):
        return re.search(rf"\s{name}=(\S*)", self.run("scontrol", "show", "job", self.id).stdout)[1]

    def wait_for(self, name, *values):
        deadline = time.monotonic() + 120
        while self.field(name) not in values:
            assert time.monotonic() < deadline, self.said()
            time.sleep(0.2)

    def end_a_long_step(self):
        """A step of a large model ends seconds after a signal, and the ranks must still be alive then."""
        time.sleep(5)
        self.brake.unlink()

    def ending(self):
        """Lets the job finish, and returns its state, its exit status and how often it was requeued."""
        self.brake.unlink(missing_ok=True)
        self.wait_for("JobState", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED")
        return self.field("JobState"), int(self.field("ExitCode").split(":")[0]), int(self.field("Restarts"))

    def said(self):
        return self.output.read_text()


@pytest.fixture
def slurm(tmp_path):
    if not os.environ.get("BRAID_SLURM"):
        pytest.skip("BRAID_SLURM is not set: ./dev test --slow unpacks Debian's Slurm where there is apt")
    (tmp_path / "slurm.conf").write_text(CONFIG.format(folder=tmp_path))
    # If the tests themselves run under Slurm, nothing of that cluster may reach this one.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("SLURM", "SBATCH", "SRUN"))
    }
    environment |= dict(SLURM_CONF=str(tmp_path / "slurm.conf"), PATH=f"{BRAID.parent}:/usr/bin:/bin")
    with private_host(tmp_path, DAEMONS, environment, NEEDS) as host:
        wait_until(lambda: host.run("sinfo", "-h", "-p", "plain", "-o", "%D %t", check=False).stdout == "2 idle\n", 30)
        yield Cluster(host, tmp_path)


@pytest.fixture
def job(job):
    """Nothing is saved unless the run is stopped. The layout is fixed, so that the results can be compared bitwise."""
    return job | dict(max_steps=12, save_steps=0, zero=3, threads=1)


def assert_undisturbed_result(slurm, job, nodes=TWO_NODES):
    folder = job["output_dir"].with_name("undisturbed")
    slurm.submit(job | dict(output_dir=folder, snapshot_steps=0), *nodes)
    assert slurm.ending() == ("COMPLETED", 0, 0), slurm.said()
    assert plan_of(job["output_dir"])["ranks"] == 2 and steps_logged(job["output_dir"]) == job["max_steps"]
    assert result_of(job["output_dir"]) == result_of(folder)


@pytest.mark.parametrize(
    ("partition", "nodes"),
    [("plain", TWO_NODES), ("plain", ONE_NODE), ("grace", TWO_NODES)],
    ids=["two nodes", "one node", "with a grace time"],
)
def test_a_preempted_job_saves_and_is_requeued_to_the_same_result(partition, nodes, slurm, job, tmp_path):
    slurm.submit(job, f"--partition={partition}", *nodes)
    workers_once_training(job["output_dir"])
    seen = tmp_path / "seen"
    urgent = ["--partition=urgent", "--nodes=2", "--exclusive", f"--output={seen}"]
    slurm.run("sbatch", *urgent, "--wrap", f"cat {job['output_dir']}/metrics.jsonl | wc -l")
    wait_until(lambda: re.search("STEP .* CANCELLED", slurm.said()))
    slurm.end_a_long_step()
    assert slurm.ending() == ("COMPLETED", 0, 1), slurm.said()
    assert seen.read_text() == "1\n", "the urgent job must have run between steps 1 and 2"
    assert "Stopped after step 1, and saved" in slurm.said() and "Resuming after step 1," in slurm.said()
    assert_undisturbed_result(slurm, job, nodes)


def test_a_job_saves_and_requeues_itself_before_each_time_limit(slurm, job):
    job |= dict(max_steps=500, learning_rate=1e-4)
    slurm.submit(job, *TWO_NODES, brake="slow")
    for restarts in ("1", "2"):
        before = steps_logged(job["output_dir"])
        wait_until(lambda before=before: steps_logged(job["output_dir"]) > before)
        slurm.run("scontrol", "update", f"JobId={slurm.id}", "TimeLimit=10")
        slurm.wait_for("Restarts", restarts)
        slurm.wait_for("JobState", "PENDING")
        slurm.run("scontrol", "update", f"JobId={slurm.id}", "TimeLimit=240")
    assert slurm.ending() == ("COMPLETED", 0, 2), slurm.said()
    stops = re.findall(r"Stopped after step (\d+), and saved", slurm.said())
    assert len(stops) == 2 and re.findall(r"Resuming after step (\d+),", slurm.said()) == stops
    assert_undisturbed_result(slurm, job)


def test_a_cancelled_job_saves_and_is_not_requeued(slurm, job):
    slurm.submit(job, *TWO_NODES)
    workers_once_training(job["output_dir"])
    slurm.run("scancel", slurm.id)
    slurm.end_a_long_step()
    state, _, restarts = slurm.ending()
    assert (state, restarts) == ("CANCELLED", 0)
    assert steps_saved(job["output_dir"]) == [1] and "Stopped after step 1, and saved" in slurm.said()


@pytest.mark.parametrize("signal", ["KILL", "STOP"])
def test_a_killed_or_frozen_rank_is_started_again_in_the_same_allocation(signal, slurm, job):
    job |= dict(max_steps=60, snapshot_steps=1, heartbeat_timeout=5)
    slurm.submit(job, *TWO_NODES, brake="slow")
    wait_until(lambda: steps_logged(job["output_dir"]) >= 4)
    slurm.run("bash", "-c", f"kill -{signal} {record_of(job['output_dir'])['pids'][0]}")
    assert slurm.ending() == ("COMPLETED", 0, 0), slurm.said()
    assert int(re.search(r"Resuming after step (\d+),", slurm.said())[1]) >= 2
    assert_undisturbed_result(slurm, job)


def test_bad_input_fails_the_job_at_the_first_try(slurm, job, tmp_path):
    slurm.submit(job | dict(data=tmp_path / "missing.jsonl"), *TWO_NODES)
    assert slurm.ending() == ("FAILED", 2, 0), slurm.said()
    assert "missing.jsonl" in slurm.said() and slurm.said().count("task 0: Exited") == 1


def test_the_script_as_it_stands_trains_on_two_whole_nodes(slurm, job, tmp_path):
    job |= THREE_STEPS
    slurm.submit(job)
    workers_once_training(job["output_dir"])
    step = slurm.run("scontrol", "show", "step", f"{slurm.id}.0").stdout
    assert "Nodes=2 CPUs=128 Tasks=16" in step and "mem=1500G" in slurm.field("TRES"), step
    assert slurm.ending() == ("COMPLETED", 0, 0), slurm.said()
    assert plan_of(job["output_dir"])["ranks"] == 16
    braid("train", **job | dict(output_dir=tmp_path / "alone", zero=None))
    assert_same_result(job["output_dir"], tmp_path / "alone")
