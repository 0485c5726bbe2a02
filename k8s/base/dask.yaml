# It has no workers of its own. A run adds a group of them after this pattern, and deletes it when it ends.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: phenomill
spec:
  scheduler:
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: phenomill, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, protocol: TCP, port: 8786}
        - {name: http-dashboard, protocol: TCP, port: 8787}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: phenomill
          command: [dask, scheduler, --no-dashboard]
          ports: [{name: http, containerPort: 8787}]
          envFrom:
            - configMapRef: {name: environment}
          env:
            # The driver retries, because only it knows which capture to blame.
            - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "0"}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 2Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
          livenessProbe:
            httpGet: {path: /health, port: http}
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
  worker:
    replicas: 0
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: phenomill
          command: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 3.5GiB, --dashboard-address, ":8788"]
          ports: [{name: http, containerPort: 8788}]
          envFrom:
            - configMapRef: {name: environment}
            - secretRef: {name: s3}
          env:
            - {name: NUMBA_NUM_THREADS, value: "1"}
            - {name: MALLOC_ARENA_MAX, value: "1"}
            # Workers hold no results to spill, and one that paused would never resume.
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
          livenessProbe:
            httpGet: {path: /health, port: http}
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
