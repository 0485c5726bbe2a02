apiVersion: v1
kind: Service
metadata:
  name: prefect
spec:
  selector: {app: prefect}
  ports: [{port: 4200}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: prefect
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: prefect}
  template:
    metadata:
      labels: {app: prefect}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: prefect
          image: phenomill
          command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          envFrom:
            - configMapRef: {name: environment}
          env:
            - {name: PREFECT_SERVER_DATABASE_DRIVER, value: postgresql+asyncpg}
            - {name: PREFECT_SERVER_DATABASE_HOST, value: postgres}
            - {name: PREFECT_SERVER_DATABASE_USER, value: prefect}
            - {name: PREFECT_SERVER_DATABASE_NAME, value: prefect}
            - name: PREFECT_SERVER_DATABASE_PASSWORD
              valueFrom:
                secretKeyRef: {name: database, key: password}
            # As a browser reaches it through `kubectl port-forward`.
            - {name: PREFECT_SERVER_UI_API_URL, value: "http://127.0.0.1:4200/api"}
            - {name: PREFECT_SERVER_UI_STATIC_DIRECTORY, value: /tmp/ui}
            - {name: PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT, value: "false"}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /api/health, port: 4200}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /api/health, port: 4200}
          livenessProbe:
            httpGet: {path: /api/health, port: 4200}
            timeoutSeconds: 10
            periodSeconds: 30
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: tmp, emptyDir: {}}
