# The driver: it runs each night, and asks for workers while there is work.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: runner
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: runner
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters]
    resourceNames: [phenomill]
    verbs: [get]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskworkergroups]
    resourceNames: [phenomill-run]
    verbs: [get, patch, delete]
  # Kubernetes cannot limit this one by name.
  - apiGroups: [kubernetes.dask.org]
    resources: [daskworkergroups]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: runner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: runner}
subjects:
  - {kind: ServiceAccount, name: runner}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: runner
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: runner}
  template:
    metadata:
      labels: {app: runner}
    spec:
      serviceAccountName: runner
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: runner
          image: phenomill
          command: [phenomill, schedule, --name, phenomill, --project, /etc/phenomill]
          envFrom:
            - configMapRef: {name: environment}
            - secretRef: {name: s3}
          env:
            - {name: PREFECT_API_URL, value: "http://prefect:4200/api"}
            - {name: PREFECT_RUNNER_SERVER_ENABLE, value: "true"}
            - {name: PREFECT_RUNNER_SERVER_HOST, value: 0.0.0.0}
            - name: PHENOMILL_WEBHOOK
              valueFrom:
                secretKeyRef: {name: webhook, key: url, optional: true}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "4", memory: 8Gi}
          startupProbe:
            httpGet: {path: /health, port: 8080}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: 8080}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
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
