# The half that gives Services load balancers. It reads the Secret cloud-config: see docs/octavia.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reconciler
  namespace: vipd-openstack
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: vipd-openstack
      app.kubernetes.io/component: reconciler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: vipd-openstack
        app.kubernetes.io/component: reconciler
    spec:
      serviceAccountName: vipd-openstack
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: reconciler
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: vipd-openstack
          image: localhost/vipd:0.1.0
          command: [vipd-openstack, run]
          args:
            - --no-announce
            - --cloud-config=/etc/openstack/cloud.conf
            - --cluster-name=kubernetes
            - --lease-namespace=vipd-openstack
            - --metrics-listen=0.0.0.0:9180
          ports:
            - name: metrics
              containerPort: 9180
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cloud-config
              mountPath: /etc/openstack
              readOnly: true
      volumes:
        - name: cloud-config
          secret:
            secretName: cloud-config
