# Whoever reaches Dask or Prefect can run code, so everything is closed but the paths below.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: closed
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: phenomill}
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: phenomill}
        - podSelector:
            matchLabels: {app: runner}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prefect
spec:
  podSelector:
    matchLabels: {app: prefect}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: runner}
      ports: [{port: 4200}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postgres
spec:
  podSelector:
    matchLabels: {app: postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: prefect}
      ports: [{port: 5432}]
---
# The explorer asks for its token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: explorer
spec:
  podSelector:
    matchLabels: {app: explorer}
  ingress:
    - ports: [{port: 8050}]
