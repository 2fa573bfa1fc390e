# Every replica mounts both, so they need a storage class that nodes can share.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: authgr-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 50Gi }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: authgr-exposures
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 100Gi }
