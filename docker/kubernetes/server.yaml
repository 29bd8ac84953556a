apiVersion: apps/v1
kind: Deployment
metadata: {name: scopewise-server}
spec:
  replicas: 2
  selector:
    matchLabels: {app: scopewise, role: server}
  template:
    metadata:
      labels: {app: scopewise, role: server}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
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
        - name: server
          image: scopewise
          args: [serve, --no-worker]
          ports: [{containerPort: 8000}]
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
            - secretRef: {name: scopewise}
          # Only at the start: a warm server is of use while Redis is down, though not "ready".
          startupProbe:
            httpGet: {path: /readyz, port: 8000}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: 8000}
            timeoutSeconds: 5
          lifecycle:
            # New connections still come for a moment after a pod is told to stop.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata: {name: scopewise}
spec:
  selector: {app: scopewise, role: server}
  ports: [{port: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: scopewise-server}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: scopewise, role: server}
