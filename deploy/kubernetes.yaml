# One test on a cluster of its own, through the dask-kubernetes operator. Edit the image, the
# inputs and the replicas, put any credentials in a Secret called dkt-storage, and then:
#   kubectl apply -f deploy/kubernetes.yaml
#   kubectl logs -f dkt-runner      # once that pod has started
#
# Dask's ports have no password. This policy closes them to all but the job's pods and the operator,
# provided that the cluster's network plugin enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dkt
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dkt}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dkt}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dkt
spec:
  job:
    spec:
      restartPolicy: Never  # exit code 1 is a verdict, and must not start the test again
      automountServiceAccountToken: false
      containers:
        - name: client
          image: &image registry.example.com/dkt:0.3.0
          args: [dkt, mmd, "s3://bucket/x.zarr", "s3://bucket/y.zarr", --json,
                 --scheduler, "$(DASK_SCHEDULER_ADDRESS)"]
          # The operator starts all pods at once, and the scheduler's may still be pulling the image.
          env:
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 1800s}
          envFrom: &storage
            - secretRef: {name: dkt-storage, optional: true}
          resources: &small
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: &confined
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          automountServiceAccountToken: false
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, "$(DASK_WORKER_NAME)", --nthreads, "4",
                     --memory-limit, 2GiB, --dashboard-address, "127.0.0.1:0"]
              envFrom: *storage
              resources:
                requests: {cpu: "4", memory: 2Gi}
                limits: {memory: 2Gi}
              securityContext: *confined
      scheduler:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
              resources: *small
              securityContext: *confined
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: dkt, dask.org/component: scheduler}
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
