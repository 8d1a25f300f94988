"""The manifests in deploy/ against a real API server and Job controller, and DLRover's master. No pod is run."""

import json
import os
import secrets

import pytest
import yaml

from tests.support.private_host import private_host
from tests.support.processes import wait_until
from tests.support.programs import ROOT

pytestmark = pytest.mark.slow

# The API server refuses to advertise a loopback address, so the host has a second one on its loopback interface.
DAEMONS = """
ip address add 10.7.0.1/32 dev lo
openssl genrsa -out accounts.key 2048
echo "$TOKEN,test,test,system:masters" > tokens.csv
etcd --data-dir /run/etcd &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --token-auth-file tokens.csv \\
  --bind-address 127.0.0.1 --advertise-address 10.7.0.1 --service-cluster-ip-range 10.8.0.0/24 \\
  --service-account-issuer test --service-account-key-file accounts.key \\
  --service-account-signing-key-file accounts.key &
kubectl config set-cluster test --server https://127.0.0.1:6443 --certificate-authority certificates/apiserver.crt
kubectl config set-credentials test --token "$TOKEN"
kubectl config set-context test --cluster test --user test
kubectl config use-context test
until kubectl get --raw /readyz; do sleep 0.5; done
kube-controller-manager --kubeconfig "$KUBECONFIG" --controllers job,serviceaccount --leader-elect=false \\
  --secure-port 0 &
"""

# DLRover's package lacks its CRD. This one only gives an ElasticJob a place, and checks none of its fields.
ELASTIC_JOBS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: elasticjobs.elastic.iml.github.io}
spec:
  group: elastic.iml.github.io
  scope: Namespaced
  names: {kind: ElasticJob, plural: elasticjobs}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


class Namespace:
    def __init__(self, host, name):
        self.host, self.name = host, name
        self.kubectl("create", "namespace", name)
        host.wait_for("kubectl", "--namespace", name, "get", "serviceaccount", "default")

    def kubectl(self, *words, **options):
        return self.host.run("kubectl", "--namespace", self.name, *words, **options)

    def create(self, text, check=True):
        return self.kubectl("create", "--validate=strict", "--warnings-as-errors", "-f", "-", input=text, check=check)

    def items(self, kind):
        return json.loads(self.kubectl("get", kind, "--output=json").stdout)["items"]

    def pending_pods(self):
        return [pod for pod in self.items("pods") if pod["status"]["phase"] == "Pending"]

    def next_pod(self):
        wait_until(self.pending_pods)
        (pod,) = self.pending_pods()
        return pod["metadata"]["name"]

    def report(self, pod, status):
        """Reports a pod's status as its node would."""
        self.kubectl("patch", "pod", pod, "--subresource=status", "--patch", json.dumps({"status": status}))

    def fail(self, pod, code, conditions=()):
        container = dict(name="braid", image="braid", imageID="", ready=False, restartCount=0)
        container["state"] = {"terminated": {"exitCode": code}}
        conditions = [dict(type=name, status="True") for name in conditions]
        self.report(pod, dict(phase="Failed", containerStatuses=[container], conditions=conditions))

    def job_status(self):
        return self.items("jobs")[0]["status"]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if "BRAID_KUBERNETES" not in os.environ:
        pytest.skip("BRAID_KUBERNETES is not set: ./dev test --slow installs it")
    folder = tmp_path_factory.mktemp("kubernetes")
    # Nothing is inherited, so that no client can find a real cluster or its credentials.
    environment = dict(
        PATH=f"{os.environ['BRAID_KUBERNETES']}/bin:/usr/bin:/bin",
        HOME=str(folder),
        KUBECONFIG=str(folder / "kubeconfig"),
        TOKEN=secrets.token_hex(),
    )
    with private_host(folder, DAEMONS, environment) as host:
        yield host


@pytest.fixture
def cluster(host):
    return Namespace(host, f"test-{secrets.token_hex(4)}")


def manifest(name):
    return (ROOT / "deploy" / name).read_text()


def worker_pod():
    template = yaml.safe_load(manifest("elasticjob.yaml"))["spec"]["replicaSpecs"]["worker"]["template"]
    return yaml.safe_dump(dict(apiVersion="v1", kind="Pod", metadata=dict(name="worker")) | template)


@pytest.mark.parametrize("text", [lambda: manifest("job.yaml"), worker_pod], ids=["job", "elastic job's pod"])
def test_the_manifest_is_accepted_and_planted_faults_are_refused(text, cluster):
    for right, wrong, words in [
        ("workingDir:", "workingDirectory:", 'unknown field "spec.'),
        ("name: shared-memory", "name: other", "Not found"),
        ("restartPolicy: Never", "restartPolicy: Sometimes", "restartPolicy"),
        ("768Gi", "768GB", "quantities must match"),
    ]:
        refused = cluster.create(text().replace(right, wrong, 1), check=False)
        assert refused.returncode == 1 and words in refused.stderr, refused.stderr
    cluster.create(text())
    assert cluster.next_pod()


@pytest.mark.parametrize(
    ("code", "conditions", "counted"),
    [(75, [], 0), (137, ["DisruptionTarget"], 0), (1, [], 1)],
    ids=["stopped and saved", "evicted", "failed"],
)
def test_the_job_replaces_a_pod_and_counts_only_a_real_failure(code, conditions, counted, cluster):
    cluster.create(manifest("job.yaml"))
    first = cluster.next_pod()
    cluster.fail(first, code, conditions)
    assert cluster.next_pod() != first
    assert cluster.job_status().get("failed", 0) == counted


def test_bad_input_fails_the_job_at_once(cluster):
    cluster.create(manifest("job.yaml"))
    cluster.fail(cluster.next_pod(), 2)
    cluster.kubectl("wait", "--for=condition=Failed", "job/braid", "--timeout=60s")
    assert cluster.job_status()["conditions"][-1]["reason"] == "PodFailurePolicy" and len(cluster.items("pods")) == 1


def test_dlrovers_master_makes_workers_with_the_resources_of_the_manifest(cluster):
    cluster.create(ELASTIC_JOBS)
    cluster.kubectl("wait", "--for=condition=Established", "crd/elasticjobs.elastic.iml.github.io")
    cluster.create(manifest("elasticjob.yaml"))
    master = "python -m dlrover.python.master.main --platform pyk8s"
    master += f" --namespace {cluster.name} --job_name braid --port 50001"
    cluster.host.run("bash", "-c", f"POD_IP=10.7.0.1 {master} > master.log 2>&1 &")
    wait_until(lambda: len(cluster.items("pods")) == 4, 60)
    asked = {"cpu": "64", "memory": "768Gi", "nvidia.com/gpu": "8"}
    (template,) = yaml.safe_load(worker_pod())["spec"]["containers"]
    for pod in cluster.items("pods"):
        (container,) = pod["spec"]["containers"]
        assert container["resources"] == dict(requests=asked, limits=asked)
        assert container["command"] == template["command"]
        assert all(mount in container["volumeMounts"] for mount in template["volumeMounts"])
        assert pod["spec"]["terminationGracePeriodSeconds"] == 30, "the manifest and docs/recovery.md say so"
