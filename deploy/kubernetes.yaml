apiVersion: v1
kind: ConfigMap
metadata:
  name: streamguard
data:
  config.toml: |
    upstream    = "redis://redis:6379"
    drain_delay = "10s"

    [[rule]]
    match   = "orders:*"
    max_len = 100_000
    mode    = "observe"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: streamguard
spec:
  replicas: 1
  selector:
    matchLabels: {app: streamguard}
  template:
    metadata:
      labels: {app: streamguard}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # more than drain_delay and drain_timeout together
      containers:
        - name: streamguard
          image: streamguard # built from deploy/Dockerfile, and pushed to your registry
          args: [run, --watch]
          env:
            - name: STREAMGUARD_PASSWORD
              valueFrom:
                secretKeyRef: {name: streamguard, key: password, optional: true}
          ports:
            - {name: redis, containerPort: 6380}
            - {name: admin, containerPort: 9380}
          livenessProbe:
            httpGet: {path: /-/healthy, port: admin}
          readinessProbe:
            httpGet: {path: /-/ready, port: admin}
            periodSeconds: 2
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: config, mountPath: /etc/streamguard} # not subPath, which is never updated
      volumes:
        - name: config
          configMap: {name: streamguard}
---
apiVersion: v1
kind: Service
metadata:
  name: streamguard
spec:
  selector: {app: streamguard}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
    - {name: admin, port: 9380, targetPort: admin}
