image:
  # Required: where you pushed the image of deploy/Containerfile.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

etcd:
  # Required: client URLs. Use an etcd of your own, not that of Kubernetes.
  endpoints: []
  # A Secret with ca.crt, tls.crt and tls.key, for an etcd that wants client certificates.
  tlsSecret: ""

# A Secret whose key `secret` has 16 to 4,096 bytes. If empty, the first node makes the secret.
clusterSecret: ""

# Give exactly one of hostPath, claim and s3.url.
store:
  # A folder of a shared file system that every node has mounted. It must exist.
  hostPath: ""
  # A ReadWriteMany PersistentVolumeClaim.
  claim: ""
  s3:
    # s3://BUCKET/PREFIX. The endpoint and the region go in config.s3.
    url: ""
    # A Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    credentialsSecret: ""

# On each node's own ext4, XFS or Btrfs file system.
stateDir: /var/lib/dsec

# Pods use the host's network, so this port is open on every node.
port: 7420
listenHost: 0.0.0.0
# Where peers reach a node: $(HOST_IP), $(NODE_NAME), or "[$(HOST_IP)]" for IPv6.
advertiseHost: $(HOST_IP)

tls:
  # A Secret with ca.crt, tls.crt and tls.key. The certificate must name every node's advertiseHost,
  # and the Service.
  secret: ""

# Any keys of the config file, such as {admission: {max_sandboxes: 2000}}.
config: {}

# Run `dsec down` in place of the server. Sandboxes outlive their pod, so do this before uninstalling.
down: false

service:
  type: ClusterIP
  annotations: {}

# For the server alone: sandboxes are outside the pod's cgroup, and Kubernetes does not count them.
resources:
  requests:
    cpu: "1"
    memory: 1Gi

env: []
nodeSelector: {}
tolerations: []
priorityClassName: ""
