apiVersion: apps/v1
kind: Deployment
metadata: {name: scopewise-worker}
spec:
  replicas: 2
  selector:
    matchLabels: {app: scopewise, role: worker}
  template:
    metadata:
      labels: {app: scopewise, role: worker}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      automountServiceAccountToken: false
      # A Service's variables, such as SCOPEWISE_PORT, would be read as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext: {runAsNonRoot: true, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: scopewise-data}}
        - {name: models, persistentVolumeClaim: {claimName: scopewise-models, readOnly: true}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: worker
          image: scopewise
          args: [worker]
          ports: [{containerPort: 9100}]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: models, mountPath: /models, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: scopewise}
