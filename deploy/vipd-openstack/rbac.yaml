# The account that vipd-openstack runs as. Each role-*.yaml grants it what one function needs, so
# leave out those that you do not use.
apiVersion: v1
kind: Namespace
metadata:
  name: vipd-openstack
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vipd-openstack
  namespace: vipd-openstack
---
# Leader election. In a namespace of its own, this reaches no other program's Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-election
  namespace: vipd-openstack
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader-election
  namespace: vipd-openstack
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: leader-election
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
