"""deploy/kubernetes, applied to a real API server. No kubelet runs, so the tests play its part."""

import base64
import json
import os
import secrets

import pytest

from tests.deploy.files.sandbox import CLEAN_ENV, DEVICE_TIMES_US, get, output, run
from tests.support.paths import ROOT
from tests.support.process import Process, wait_until

MANIFESTS = ROOT / "deploy/kubernetes"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, certificate):
    """kubectl's command line, for an API server of the tests' own."""
    folder = tmp_path_factory.mktemp("cluster")
    token = secrets.token_hex(16)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "kubeconfig").touch()
    api_server = [
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--service-account-issuer=test",
        f"--service-account-key-file={certificate}/tls.key",
        f"--service-account-signing-key-file={certificate}/tls.key",
        f"--tls-cert-file={certificate}/tls.crt",
        f"--tls-private-key-file={certificate}/tls.key",
        "--token-auth-file=tokens.csv",
    ]
    kubectl = [
        "kubectl",
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        "--server=https://127.0.0.1:6443",
        f"--certificate-authority={certificate}/tls.crt",
        f"--token={token}",
        "--warnings-as-errors",
    ]
    urls = ["--listen-client-urls", "--advertise-client-urls"]
    etcd = ["etcd", *(f"{flag}=http://127.0.0.1:2379" for flag in urls)]
    with Process(etcd, CLEAN_ENV, folder), Process(api_server, CLEAN_ENV, folder) as server:

        def ready():
            assert server.running, server.logs
            return run(*kubectl, "get", "--raw=/readyz").returncode == 0

        wait_until(ready, "the API server", timeout_s=180)
        yield kubectl


@pytest.fixture
def kubectl(cluster):
    """Works in a new namespace, where falling short of the strictest Pod Security is an error."""
    namespace = f"test-{secrets.token_hex(4)}"
    output(*cluster, "create", "namespace", namespace)
    output(*cluster, "label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    return lambda *arguments: output(*cluster, f"--namespace={namespace}", *arguments)


@pytest.fixture
def token(kubectl, package, certificate, tmp_path):
    """Makes the Secrets that every kustomization needs."""
    pair = [f"--cert={certificate}/tls.crt", f"--key={certificate}/tls.key"]
    kubectl("create", "secret", "tls", "stepscope-tls", *pair)
    token = package.token(tmp_path / "tokens")
    kubectl("create", "secret", "generic", "stepscope-tokens", f"--from-file={tmp_path}/tokens")
    return token


@pytest.fixture
def deploy(kubectl, image, start, folder, certificate):
    """Applies a kustomization, starts its pod, and returns that once its probes pass."""

    def read(kind, name):
        return json.loads(kubectl("get", kind, name, "--output=json"))

    def secret(name):
        return {key: base64.b64decode(data) for key, data in read("secret", name)["data"].items()}

    def value(variable, container):
        if "value" in variable:
            return variable["value"]
        if reference := variable["valueFrom"].get("resourceFieldRef"):
            kind, resource = reference["resource"].split(".")
            return container["resources"][kind][resource]
        reference = variable["valueFrom"]["secretKeyRef"]
        return secret(reference["name"])[reference["key"]].decode()

    def materialise(volume):
        path = folder(f"volume-{volume['name']}")
        if "secret" in volume:
            (path / "..first").mkdir()
            (path / "..data").symlink_to("..first")
            for key, data in secret(volume["secret"]["secretName"]).items():
                (path / "..data" / key).write_bytes(data)
                (path / "..data" / key).chmod(volume["secret"]["defaultMode"])
                (path / key).symlink_to(f"..data/{key}")
        elif "persistentVolumeClaim" in volume:
            read("persistentvolumeclaim", volume["persistentVolumeClaim"]["claimName"])
        return path

    def deploy(kustomization):
        kubectl("apply", "--validate=strict", "--kustomize", kustomization)
        template = read("deployment", "stepscope")["spec"]["template"]
        pod = template["spec"]
        [container] = pod["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        service = read("service", "stepscope")["spec"]
        assert service["selector"] == template["metadata"]["labels"]
        assert [ports[port["targetPort"]] for port in service["ports"]] == image.ports
        assert pod["enableServiceLinks"] is False

        volumes = {volume["name"]: materialise(volume) for volume in pod["volumes"]}
        mounts = {True: {}, False: {}}
        for mount in container["volumeMounts"]:
            mounts[mount.get("readOnly", False)][mount["mountPath"]] = volumes[mount["name"]]
        server = image.container(
            *container.get("args", []),
            env={variable["name"]: value(variable, container) for variable in container["env"]},
            user="{runAsUser}:{runAsGroup}".format(**pod["securityContext"]),
            readable=mounts[True],
            writable=mounts[False],
        )
        start(server)
        for kind in "startup", "liveness", "readiness":
            probe = container[f"{kind}Probe"]["httpGet"]
            assert probe["scheme"] == "HTTPS"
            port = ports[probe["port"]]
            url = f"https://127.0.0.1:{port}{probe['path']}"
            # The kubelet has no token, and names the pod by its address.
            assert get(url, {"Host": f"10.1.2.3:{port}"}, certificate / "tls.crt")[0] == 200
        return server

    return deploy


def test_single(deploy, package, token, trust):
    pod = deploy(MANIFESTS / "single")
    package.push(token, trust)
    assert not package.knows(token)
    assert pod.stop() == 0
    pod.start()
    assert package.device_times_us(token, trust) == DEVICE_TIMES_US


def test_a_changed_secret_needs_no_signal(deploy, package, token, trust, tmp_path):
    deploy(MANIFESTS / "single")
    # As the kubelet does it: the new files go beside the old, and a link is swapped.
    volume = tmp_path / "volume-tokens"
    (volume / "..second").mkdir()
    second = package.token(volume / "..second/tokens")
    (volume / "..next").symlink_to("..second")
    (volume / "..next").replace(volume / "..data")
    wait_until(lambda: package.knows(second, trust), "the new token")
    assert not package.knows(token, trust)


def test_replicated(deploy, kubectl, database, package, token, trust):
    database("stepscope", "stepscope", "not-a-secret")
    url = "postgresql://stepscope:not-a-secret@127.0.0.1/stepscope"
    kubectl("create", "secret", "generic", "stepscope-database", f"--from-literal=url={url}")
    pod = deploy(MANIFESTS / "replicated")
    package.push(token, trust)
    assert not package.knows(token)
    assert package.device_times_us(token, trust) == DEVICE_TIMES_US
    assert "not-a-secret" not in pod.logs


def test_an_overlay_may_list_tls_again(deploy, package, token, trust, folder):
    overlay = folder("overlay")
    single, tls = (os.path.relpath(MANIFESTS / name, overlay) for name in ("single", "tls"))
    kustomization = {"resources": [single], "components": [tls]}
    (overlay / "kustomization.yaml").write_text(json.dumps(kustomization))
    deploy(overlay)
    assert package.knows(token, trust)


def test_the_variables_of_service_links_mean_nothing(image, package, start, folder):
    """Other pods of the namespace, training jobs among them, do get these."""
    links = {"STEPSCOPE_SERVICE_HOST": "10.0.0.5", "STEPSCOPE_SERVICE_PORT": "7420"}
    links["STEPSCOPE_PORT"] = "tcp://10.0.0.5:7420"
    for name, port in ("GRPC", 7420), ("HTTP", 7421):
        links[f"STEPSCOPE_SERVICE_PORT_{name}"] = str(port)
        links[f"STEPSCOPE_PORT_{port}_TCP"] = f"tcp://10.0.0.5:{port}"
    start(image.container("--insecure", env=links, writable={image.volume: folder("data")}))
    reply = json.loads(output(package.stepscope, "models", "--format=json", env=links))
    assert reply.get("models", []) == []
