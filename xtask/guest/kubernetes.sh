# shellcheck shell=bash
# The DaemonSet on a cluster of one node, beside a Deployment with a retry bug, and scraped as the example has it.
# shellcheck source=xtask/guest/steps.sh
. /guest/steps.sh

export KUBECONFIG=/run/kubeconfig
node=10.0.0.1
patience=900
line=$(grep -n 'the call site' /guest/billing.py | cut -d: -f1)

# A request can hang while an emulated API server is short of time.
kubectl() { timeout 120 kubectl "$@"; }
start() { systemd-run --quiet --unit "$1" --property Restart=always "$@"; }
pod() { kubectl --namespace retryscope get pods --output "jsonpath={.items[0].$1}" 2>/dev/null; }
retryscope() { kubectl --namespace retryscope exec "$(pod metadata.name)" -- retryscope "$@"; }
is_serving() { kubectl get --raw /readyz >/dev/null 2>&1; }
is_ready() { [ "$(pod 'status.containerStatuses[0].ready')" = true ]; }
scraped() { wget -qO- "http://127.0.0.1:9090/api/v1/$1" | grep -q "$2"; }
explain() {
    kubectl get nodes,pods,events --all-namespaces
    kubectl --namespace retryscope logs daemonset/retryscope
    journalctl --lines 30 --unit kubelet --output cat
}
trap '[ $? = 0 ] || explain' EXIT

step 'containerd, with the images'
hostname node-1
ip link add node type bridge
ip address add $node/24 dev node
ip link set node up
ip route add default dev node
mkdir -p /etc/cni/net.d
rm -f /etc/cni/net.d/*
echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >/etc/cni/net.d/pods.conflist
cat >/etc/containerd/config.toml <<'TOML'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
TOML
systemctl start dbus containerd
for image in pause workload retryscope; do ctr --namespace k8s.io images import /$image.tar; done

step 'the control plane and the kubelet'
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=guest -keyout /run/key.pem -out /run/cert.pem 2>/dev/null
echo 'guest,admin,1,system:masters' >/run/tokens
cat >$KUBECONFIG <<'YAML'
---
{apiVersion: v1, kind: Config, current-context: guest, users: [{name: guest, user: {token: guest}}],
 clusters: [{name: guest, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}],
 contexts: [{name: guest, context: {cluster: guest, user: guest}}]}
YAML
cat >/run/kubelet.yml <<'YAML'
---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, cgroupDriver: systemd, resolvConf: "",
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow}}
YAML
start etcd --data-dir /run/etcd --log-level error
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node --cert-dir /run/certificates \
    --tls-cert-file /run/cert.pem --tls-private-key-file /run/key.pem --token-auth-file /run/tokens \
    --service-account-key-file /run/cert.pem --service-account-signing-key-file /run/key.pem --service-account-issuer guest \
    --service-cluster-ip-range 10.2.0.0/24 --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition
await is_serving
start kube-controller-manager --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0 \
    --controllers daemonset,deployment,replicaset,serviceaccount
start kube-scheduler --kubeconfig $KUBECONFIG --leader-elect=false --secure-port 0
start kubelet --kubeconfig $KUBECONFIG --config /run/kubelet.yml --node-ip $node

step 'the DaemonSet, from the manifest as it is'
kubectl apply --validate=false --filename /kubernetes.yml
await is_ready
kubectl --namespace retryscope logs daemonset/retryscope | tee /tmp/daemon.log
logged 'watching this host'
pgrep --full '^retryscope daemon' | xargs -I {} grep -E '^(Seccomp|CapBnd):' /proc/{}/status >/tmp/report
shows 'Seccomp:.2'

step "a Deployment's loop, by its name and its line"
kubectl create namespace shop
kubectl apply --validate=false --filename - <<'YAML'
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: billing, namespace: shop}, spec: {selector: {matchLabels: {app: billing}},
 template: {metadata: {labels: {app: billing}}, spec: {automountServiceAccountToken: false,
  containers: [{name: api, image: "localhost/workload:1"}, {name: plain, image: "localhost/workload:1", args: [plain]}]}}}}
YAML
await found "at fetch_rates (/app/billing.py:$line)"
await found unbounded
retryscope findings >/tmp/report
shows 'shop/billing/plain' 'GET /rates'

step 'Prometheus finds the pod, and alerts with the name of the node'
sed "s|- role: pod|&\n        kubeconfig_file: $KUBECONFIG|; 1i global: {scrape_interval: 5s, scrape_timeout: 5s, evaluation_interval: 5s}" \
    /dashboards/prometheus-kubernetes.yml >/dashboards/guest.yml
start prometheus --config.file /dashboards/guest.yml --storage.tsdb.path /run/series
await scraped alerts '"instance":"node-1"[^}]*"service":"shop/billing/plain"'
# The manifest withholds the capability that it takes to read inside TLS.
await scraped 'query?query=retryscope_unread_attempts_total' '"service":"shop/billing/api"'
[ "$(pod 'status.containerStatuses[0].restartCount')" = 0 ]
