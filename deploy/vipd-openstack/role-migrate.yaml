# For `vipd-openstack migrate`, in the management cluster: see docs/capo-to-orc.md. Whoever may
# create ORC's objects can delete VMs, so this has an account of its own.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vipd-migrate
  namespace: vipd-openstack
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-migrate
rules:
  # The patches are to annotations and one finalizer.
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackservers]
    verbs: [list, watch, patch]
  # To see which are paused.
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [list]
  # These are only ever mirrored.
  - apiGroups: [openstack.k-orc.cloud]
    resources:
      [flavors, images, keypairs, networks, securitygroups, servergroups, subnets, volumes, volumetypes]
    verbs: [list, create, delete]
  - apiGroups: [openstack.k-orc.cloud]
    resources: [ports, servers, trunks]
    verbs: [list, create, patch, delete]
  # To tell an object its ID.
  - apiGroups: [openstack.k-orc.cloud]
    resources: [ports/status, servers/status, trunks/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-migrate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-migrate
subjects:
  - kind: ServiceAccount
    name: vipd-migrate
    namespace: vipd-openstack
---
# It is where a `migrate rollback` looks for it by default. It is made here, since the right to
# create cannot be limited to one name.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: vipd-migrate
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: vipd-migrate
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vipd-migrate]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: vipd-migrate
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: vipd-migrate
subjects:
  - kind: ServiceAccount
    name: vipd-migrate
    namespace: vipd-openstack
