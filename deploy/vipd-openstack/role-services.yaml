# For giving Services load balancers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-openstack-services
rules:
  # The patches are to the finalizer and two annotations.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Its UID tells this cluster from another of the same name.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-openstack-services
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-openstack-services
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
