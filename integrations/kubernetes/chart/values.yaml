# Required: the image that was built from ../Containerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret in the release's namespace, with an entry TENANT.key for each tenant.
secret: yonder-keys
# A namespace's tenant is the one named here, or else the one of its own name, or else the default. With none of those,
# its pods are refused.
namespaces: {}
defaultTenant: ""

# Servers outside the cluster, as HOST[:PORT] or with ranges, such as gpu[01-04].
servers: []
# Each cluster that uses the same servers needs a name of its own.
cluster: kubernetes
# How often the controller asks the servers, in seconds.
period: 5

# Adds the class yonder-shared-gpu. It needs Kubernetes 1.35 or later, with the feature gate DRAConsumableCapacity.
sharing: false
# The limit that stands for a whole GPU, where the feature gate DRAExtendedResource is on.
extendedResource: yonder.local/gpu
# The kind of device that the classes offer: gpu, or cpu to try Yonder in a cluster that has none.
device: gpu

controller:
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 10m, memory: 32Mi}

plugin:
  # Only pods on these nodes can have Yonder's devices.
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  kubeletDir: /var/lib/kubelet
  cdiDir: /var/run/cdi
  # On a file system that allows programs to run.
  stateDir: /var/lib/yonder-kubernetes
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# Yonder's server on each GPU node. It takes all of a node's GPUs, so nothing else there may hand them out.
server:
  enabled: false
  nodeSelector:
    yonder.local/server: "true"
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  # The runtime that gives a container NVIDIA's driver, or "" if the default one does.
  runtimeClassName: nvidia
  # Both are ports of the node.
  port: 8308
  metricsPort: 9308
  # Holds the ledger and the module cache.
  stateDir: /var/lib/yonder
  # More lines for [server], such as {max-clients: 512}.
  settings: {}
  # The lines of each [tenant NAME] but its key, such as {lab: {memory: 40G}, ops: {admin: true}}. The tenants that
  # `namespaces` and `defaultTenant` name need no entry.
  tenants: {}
  resources: {}

# For the Prometheus Operator, which must be installed.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
