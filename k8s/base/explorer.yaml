apiVersion: v1
kind: Service
metadata:
  name: explorer
spec:
  selector: {app: explorer}
  ports: [{port: 8050}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: explorer
spec:
  selector:
    matchLabels: {app: explorer}
  template:
    metadata:
      labels: {app: explorer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: explorer
          image: phenomill
          command: [phenomill, serve, --project, /etc/phenomill, --host, 0.0.0.0, --port, "8050"]
          envFrom:
            - configMapRef: {name: environment}
            - secretRef: {name: s3}
          env:
            - name: PHENOMILL_TOKEN
              valueFrom:
                secretKeyRef: {name: explorer, key: token}
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /health, port: 8050}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: 8050}
          livenessProbe:
            httpGet: {path: /health, port: 8050}
            timeoutSeconds: 10
            periodSeconds: 30
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /etc/phenomill, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: settings, configMap: {name: settings}}
