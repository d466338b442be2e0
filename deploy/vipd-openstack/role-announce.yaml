# For announcing the Services' load balancers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vipd-openstack-announce
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: vipd-openstack-announce
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: vipd-openstack-announce
subjects:
  - kind: ServiceAccount
    name: vipd-openstack
    namespace: vipd-openstack
