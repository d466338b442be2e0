---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ipaddresspools.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: IPAddressPool
    plural: ipaddresspools
    singular: ipaddresspool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.addresses
      name: Addresses
      type: string
    - jsonPath: .spec.autoAssign
      name: Auto assign
      type: boolean
    - jsonPath: .status.assignedIPv4
      name: Assigned v4
      type: integer
    - jsonPath: .status.availableIPv4
      name: Available v4
      type: integer
    - jsonPath: .status.assignedIPv6
      name: Assigned v6
      type: integer
    - jsonPath: .status.availableIPv6
      name: Available v6
      type: integer
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Addresses that Services of type LoadBalancer can be given.
        properties:
          spec:
            description: Addresses that Services of type LoadBalancer can be given.
            properties:
              addresses:
                description: Prefixes such as 192.0.2.0/24, and ranges such as 192.0.2.10-192.0.2.20.
                items:
                  type: string
                type: array
              autoAssign:
                default: true
                description: >-
                  If false, only a Service that asks for this pool or for an address in it gets
                  one.
                type: boolean
              avoidBuggyIPs:
                default: false
                description: Gives out no IPv4 address that ends in .0 or .255.
                type: boolean
              serviceAllocation:
                description: Reserves the pool for some Services, which try it before the unreserved pools.
                nullable: true
                properties:
                  namespaceSelectors:
                    description: Selects namespaces by their labels.
                    items:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                items:
                                  type: string
                                nullable: true
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          nullable: true
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          nullable: true
                          type: object
                      type: object
                    nullable: true
                    type: array
                  namespaces:
                    description: >-
                      The namespaces whose Services may use the pool, beside those of
                      namespaceSelectors.
                    items:
                      type: string
                    nullable: true
                    type: array
                  priority:
                    description: Pools with a lower number are tried first, and those with 0 or none last.
                    format: int64
                    nullable: true
                    type: integer
                  serviceSelectors:
                    description: A Service must match one of these too.
                    items:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                items:
                                  type: string
                                nullable: true
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          nullable: true
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          nullable: true
                          type: object
                      type: object
                    nullable: true
                    type: array
                type: object
            required:
            - addresses
            type: object
          status:
            nullable: true
            properties:
              assignedIPv4:
                format: int64
                nullable: true
                type: integer
              assignedIPv6:
                format: int64
                nullable: true
                type: integer
              availableIPv4:
                format: int64
                nullable: true
                type: integer
              availableIPv6:
                description: It stops at 2^63 - 1.
                format: int64
                nullable: true
                type: integer
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: IPAddressPool
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgppeers.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: BGPPeer
    plural: bgppeers
    singular: bgppeer
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerAddress
      name: Address
      type: string
    - jsonPath: .spec.peerASN
      name: ASN
      type: integer
    - jsonPath: .spec.bfdProfile
      name: BFD profile
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A router that nodes keep a BGP session with.
        properties:
          spec:
            description: A router that nodes keep a BGP session with.
            properties:
              bfdProfile:
                description: The name of a BFDProfile. Without one the session has no BFD.
                nullable: true
                type: string
              connectTime:
                description: "Not supported: vipd has its own pauses between attempts."
                nullable: true
                type: string
              disableMP:
                description: Obsolete, and without effect.
                nullable: true
                type: boolean
              dualStackAddressFamily:
                description: Announces both families, and not only that of the session.
                nullable: true
                type: boolean
              dynamicASN:
                description: "\"internal\" for the nodes' own AS, or \"external\" for any other."
                nullable: true
                type: string
              ebgpMultiHop:
                description: The external router is more than one hop away.
                nullable: true
                type: boolean
              enableGracefulRestart:
                description: Asks the router to keep the routes while vipd restarts.
                nullable: true
                type: boolean
              holdTime:
                description: 0s, or at least 3s. It is 90s by default.
                nullable: true
                type: string
              interface:
                description: The interface of an unnumbered session.
                nullable: true
                type: string
              keepaliveTime:
                description: "Not supported: keepalives are sent at a third of the hold time."
                nullable: true
                type: string
              localASN:
                description: The AS that this router sees in place of myASN.
                format: int64
                nullable: true
                type: integer
              myASN:
                description: The nodes' AS.
                format: int64
                type: integer
              nodeSelectors:
                description: "The nodes that have this session: those that match any selector, or all if there is none."
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
              password:
                description: The TCP-MD5 password. Give this or passwordSecret.
                nullable: true
                type: string
              passwordSecret:
                description: A Secret in this namespace whose key "password" has the TCP-MD5 password.
                nullable: true
                properties:
                  name:
                    nullable: true
                    type: string
                  namespace:
                    description: If given, it must be the peer's own.
                    nullable: true
                    type: string
                type: object
              peerASN:
                description: The router's AS. Give this or dynamicASN.
                format: int64
                nullable: true
                type: integer
              peerAddress:
                description: The router's address. Give this or interface.
                nullable: true
                type: string
              peerPort:
                description: The router's TCP port, 179 by default.
                format: int64
                nullable: true
                type: integer
              routerID:
                description: "Not supported: each node has the router ID of its vipd."
                nullable: true
                type: string
              sourceAddress:
                description: The node's address in the session.
                nullable: true
                type: string
              vrf:
                description: "Not supported: a peer in a VRF is not used."
                nullable: true
                type: string
            required:
            - myASN
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: BGPPeer
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgpadvertisements.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: BGPAdvertisement
    plural: bgpadvertisements
    singular: bgpadvertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ipAddressPools
      name: Pools
      type: string
    - jsonPath: .spec.peers
      name: Peers
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Which addresses are announced, from which nodes, to which peers, and how.
        properties:
          spec:
            description: Which addresses are announced, from which nodes, to which peers, and how.
            properties:
              aggregationLength:
                description: The length of the prefix that is announced for an IPv4 address, 32 by default.
                format: int64
                nullable: true
                type: integer
              aggregationLengthV6:
                description: The length of the prefix that is announced for an IPv6 address, 128 by default.
                format: int64
                nullable: true
                type: integer
              communities:
                description: Each is like 65000:1 or large:65000:1:2, or is a name that a Community defines.
                items:
                  type: string
                nullable: true
                type: array
              ipAddressPoolSelectors:
                description: Selects further pools by their labels.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
              ipAddressPools:
                description: >-
                  Names of pools. With neither this nor ipAddressPoolSelectors, it is for all
                  pools.
                items:
                  type: string
                nullable: true
                type: array
              localPref:
                description: LOCAL_PREF, for internal peers.
                format: int64
                nullable: true
                type: integer
              nodeSelectors:
                description: "The nodes that announce: those that match any selector, or all if there is none."
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
              peers:
                description: Names of BGPPeers. With none, it is for all peers.
                items:
                  type: string
                nullable: true
                type: array
              serviceSelectors:
                description: >-
                  The Services that are announced, likewise. It cannot be combined with
                  aggregation.
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: BGPAdvertisement
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bfdprofiles.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: BFDProfile
    plural: bfdprofiles
    singular: bfdprofile
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.transmitInterval
      name: Transmit
      type: integer
    - jsonPath: .spec.receiveInterval
      name: Receive
      type: integer
    - jsonPath: .spec.detectMultiplier
      name: Multiplier
      type: integer
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: The timers of BFD sessions.
        properties:
          spec:
            description: The timers of BFD sessions.
            properties:
              detectMultiplier:
                description: How many packets may be missed, 3 by default.
                format: int64
                nullable: true
                type: integer
              echoInterval:
                description: Without effect, since no echo packets are sent.
                format: int64
                nullable: true
                type: integer
              echoMode:
                description: "Not supported: no echo packets are sent."
                nullable: true
                type: boolean
              minimumTtl:
                description: Not supported.
                format: int64
                nullable: true
                type: integer
              passiveMode:
                description: Waits for the router to begin the session.
                nullable: true
                type: boolean
              receiveInterval:
                description: In milliseconds, 300 by default.
                format: int64
                nullable: true
                type: integer
              transmitInterval:
                description: In milliseconds, 300 by default.
                format: int64
                nullable: true
                type: integer
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: BFDProfile
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: communities.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: Community
    plural: communities
    singular: community
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Names for BGP communities.
        properties:
          spec:
            description: Names for BGP communities.
            properties:
              communities:
                items:
                  properties:
                    name:
                      description: What advertisements call it.
                      nullable: true
                      type: string
                    value:
                      description: Like 65000:1 or large:65000:1:2.
                      nullable: true
                      type: string
                  type: object
                nullable: true
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: Community
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: l2advertisements.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: L2Advertisement
    plural: l2advertisements
    singular: l2advertisement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[0].reason
      name: Status
      type: string
    - jsonPath: .status.conditions[0].message
      name: Message
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: "Not supported: vipd announces over BGP only."
        properties:
          spec:
            description: >-
              Not supported. The kind exists so that each such object can say that it has no
              effect.
            properties:
              interfaces:
                items:
                  type: string
                nullable: true
                type: array
              ipAddressPoolSelectors:
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
              ipAddressPools:
                items:
                  type: string
                nullable: true
                type: array
              nodeSelectors:
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
              preferredNodeSelectors:
                items:
                  properties:
                    preference:
                      nullable: true
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                description: In, NotIn, Exists or DoesNotExist.
                                type: string
                              values:
                                items:
                                  type: string
                                nullable: true
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          nullable: true
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          nullable: true
                          type: object
                      type: object
                    weight:
                      format: int64
                      nullable: true
                      type: integer
                  type: object
                nullable: true
                type: array
              serviceSelectors:
                items:
                  properties:
                    matchExpressions:
                      items:
                        properties:
                          key:
                            type: string
                          operator:
                            description: In, NotIn, Exists or DoesNotExist.
                            type: string
                          values:
                            items:
                              type: string
                            nullable: true
                            type: array
                        required:
                        - key
                        - operator
                        type: object
                      nullable: true
                      type: array
                    matchLabels:
                      additionalProperties:
                        type: string
                      nullable: true
                      type: object
                  type: object
                nullable: true
                type: array
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: "\"Accepted\" says whether the object is in use, and what is wrong with it."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
            type: object
        title: L2Advertisement
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bgpnodes.vipd.io
spec:
  group: vipd.io
  names:
    categories:
    - vipd
    kind: BGPNode
    plural: bgpnodes
    singular: bgpnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.established
      name: Sessions
      type: string
    - jsonPath: .status.announced
      name: Announced
      type: integer
    - jsonPath: .status.handoff
      name: Hand-off
      type: string
    - jsonPath: .status.problems[0]
      name: Problem
      type: string
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A node's BGP sessions, as its agent last saw them
        properties:
          spec:
            description: A node's BGP sessions, as its agent last saw them. Only the agent writes it.
            type: object
          status:
            nullable: true
            properties:
              announced:
                description: >-
                  How many addresses of Services the node announces, in the families that its
                  sessions carry.
                format: int64
                type: integer
              established:
                description: How many of the sessions are established, such as 1/2.
                type: string
              handoff:
                description: How many of hand-off's members are alive, or why there are none.
                type: string
              problems:
                description: The first ten things that need an operator.
                items:
                  type: string
                type: array
              sessions:
                items:
                  properties:
                    address:
                      type: string
                    bfd:
                      description: The state of its BFD session, if it has one.
                      nullable: true
                      type: string
                    peer:
                      type: string
                    reason:
                      description: Why it is down.
                      nullable: true
                      type: string
                    state:
                      description: Either established or down.
                      type: string
                  required:
                  - address
                  - peer
                  - state
                  type: object
                type: array
            required:
            - announced
            - established
            - handoff
            - problems
            - sessions
            type: object
        title: BGPNode
        type: object
    served: true
    storage: true
