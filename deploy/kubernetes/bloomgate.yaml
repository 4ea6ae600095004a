# Two replicas before the Service "users-api", with the keys in PostgreSQL.
# Needs a Secret "bloomgate" with DATABASE_URL and ADMIN_TOKEN; see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: bloomgate
data:
  bloomgate.yaml: |
    listen: 0.0.0.0:8080
    admin: 0.0.0.0:9464
    admin_token: ${ADMIN_TOKEN}
    upstream: http://users-api:3000
    threads: 2
    state_dir: /var/lib/bloomgate
    sets:
      users:
        source:
          postgres: ${DATABASE_URL}
          table: users
          column: name
        freshness: live
        max_memory: 128MiB   # a rebuild holds two filters, within the pod's memory limit
    routes:
      - name: user
        path: /users/{key}
        set: users
        mode: observe
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: bloomgate
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
  template:
    metadata:
      labels: { app.kubernetes.io/name: bloomgate }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than preStop and timeouts.drain together.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: bloomgate }
      containers:
        - name: bloomgate
          image: registry.example.com/bloomgate:0.1.0 # your build of deploy/Dockerfile
          envFrom:
            - secretRef: { name: bloomgate }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 9464 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          lifecycle:
            # Keeps accepting until the Service has stopped sending connections.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/bloomgate, readOnly: true }
            - { name: state, mountPath: /var/lib/bloomgate }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: bloomgate } }
        # Enough for live sets. The journal of a snapshot set must outlast its pod.
        - { name: state, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: bloomgate
spec:
  selector: { app.kubernetes.io/name: bloomgate }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: bloomgate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: bloomgate }
