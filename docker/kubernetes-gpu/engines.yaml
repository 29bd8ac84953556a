# TensorRT's engines. Pods on different kinds of GPU can share it, if it has file locks.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scopewise-engines}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
