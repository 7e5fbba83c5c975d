# One daemon on each node. Push the image of the Dockerfile to your registry, and name it below.
apiVersion: v1
kind: Namespace
metadata:
  name: retryscope
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: retryscope
  namespace: retryscope
data:
  config.toml: |
    # `retryscope config defaults` lists every key. Restart the pods after a change.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: retryscope
  namespace: retryscope
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: retryscope
  template:
    metadata:
      labels:
        app.kubernetes.io/name: retryscope
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: retryscope
          image: retryscope:0.1.0
          args: [daemon, --listen, "[$(POD_IP)]:10066"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
          ports:
            - {name: metrics, containerPort: 10066}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            requests: {cpu: 20m, memory: 100Mi}
            limits: {memory: 400Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            # The usual profiles forbid reading other processes' files.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, NET_ADMIN, DAC_READ_SEARCH, SYS_PTRACE, CHECKPOINT_RESTORE, SETUID, SETGID]
          volumeMounts:
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: container-names, mountPath: /var/log/containers, readOnly: true}
            - {name: config, mountPath: /etc/retryscope, readOnly: true}
            - {name: history, mountPath: /var/lib/retryscope}
            - {name: socket, mountPath: /run/retryscope}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: container-names
          hostPath: {path: /var/log/containers, type: Directory}
        - name: config
          configMap: {name: retryscope}
        - name: history
          hostPath: {path: /var/lib/retryscope, type: DirectoryOrCreate}
        - name: socket
          emptyDir: {}
