# vipd for the nodes that have none. Label those that run the static pod `vipd.io/static-pod`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: vipd
  namespace: vipd-system
data:
  vipd.toml: |
    # No router sees this AS, because each BGPPeer has its own myASN.
    asn = 65534

    [api]
    allow-vips = true
    allow-peers = true

    [metrics]
    listen = "0.0.0.0:9179"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vipd
  namespace: vipd-system
spec:
  selector:
    matchLabels: &labels { app.kubernetes.io/name: vipd-kube, app.kubernetes.io/component: vipd }
  # A node announces nothing while its vipd is replaced, so an operator chooses the time.
  updateStrategy: { type: OnDelete }
  template:
    metadata:
      labels: *labels
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      nodeSelector: { kubernetes.io/os: linux }
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: vipd.io/static-pod, operator: DoesNotExist }]
      tolerations:
        - operator: Exists
      containers:
        - name: vipd
          image: localhost/vipd:0.1.0
          command: [vipd, run]
          # ../static-pod.yaml gives the reasons for these.
          securityContext:
            runAsUser: 0
            capabilities: { drop: [ALL], add: [NET_ADMIN, NET_RAW, SYS_NICE] }
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            seLinuxOptions: { type: spc_t }
          resources:
            requests: { cpu: 50m, memory: 32Mi }
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 9179, path: /healthz }
            timeoutSeconds: 5
          volumeMounts:
            - { name: config, mountPath: /etc/vipd, readOnly: true }
            - { name: socket, mountPath: /run/vipd }
            - { name: state, mountPath: /var/lib/vipd }
      volumes:
        - name: config
          configMap: { name: vipd }
        - name: socket
          hostPath: { path: /run/vipd, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: /var/lib/vipd, type: DirectoryOrCreate }
