# For keeping VIPs on the Nodes' ports. It also needs role-ports-management.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-openstack-ports
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-openstack-ports
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-openstack-ports
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
---
# The record of which pairs it has added.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: ports-record
  namespace: vipd-openstack
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ports-record
  namespace: vipd-openstack
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: ports-record
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
