- op: add
  path: /spec/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
- op: add
  path: /spec/template/spec/volumes/-
  value: {name: engines, persistentVolumeClaim: {claimName: scopewise-engines}}
- op: add
  path: /spec/template/spec/containers/0/volumeMounts/-
  value: {name: engines, mountPath: /cache}
- op: replace
  path: /spec/template/spec/containers/0/resources/limits
  value: {memory: 12Gi, nvidia.com/gpu: 1}
# A new pod beside the old one would wait for ever where no GPU is spare.
- op: add
  path: /spec/strategy
  value: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
# It builds the engines that the cache lacks for this pod's GPU, before any probe begins.
- op: add
  path: /spec/template/spec/initContainers
  value:
    - name: warm
      image: scopewise
      args: [warm]
      volumeMounts:
        - {name: engines, mountPath: /cache}
        - {name: models, mountPath: /models, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      resources:
        requests: {cpu: "2", memory: 2Gi}
        limits: {memory: 12Gi, nvidia.com/gpu: 1}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      envFrom:
        - configMapRef: {name: scopewise}
