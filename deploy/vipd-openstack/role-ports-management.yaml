# For keeping VIPs on ports, in the cluster that has CAPO's and ORC's objects, or in the Nodes' own
# if there is none. With --management-namespace, a RoleBinding in that namespace is enough.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-openstack-ports-management
rules:
  # To see which ports are being adopted.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackservers]
    verbs: [list]
  # The patches are to spec.resource.allowedAddressPairs.
  - apiGroups: [openstack.k-orc.cloud]
    resources: [ports]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-openstack-ports-management
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-openstack-ports-management
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
