# With SCOPEWISE_DATA=s3://..., the pods need no shared volume, but room in /tmp for an upload.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scopewise-data}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 500Gi}
---
# A site's own bundles. The pods only read it, and load what is copied in within seconds.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: scopewise-models}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
