# Two replicas on your own Postgres. Put your image's name below, and make the settings first:
#   kubectl create secret generic alphaledger \
#     --from-literal=DATABASE_URL=postgresql://... --from-literal=ALPHALEDGER_ADMIN_TOKEN=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: alphaledger
spec:
  replicas: 2
  # An upgrade migrates the database, so every old replica stops before a new one starts.
  strategy: {type: Recreate}
  # A large database can take longer to migrate than the default ten minutes.
  progressDeadlineSeconds: 7200
  selector:
    matchLabels: {app: alphaledger}
  template:
    metadata:
      labels: {app: alphaledger}
    spec:
      # The pause takes 10 s, requests get 60 s, webhooks 15 s, and recording them up to 30 s.
      terminationGracePeriodSeconds: 130
      automountServiceAccountToken: false
      # Kubernetes would add variables that start with ALPHALEDGER_, as the settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: alphaledger
          image: registry.example.com/alphaledger:VERSION
          envFrom:
            - secretRef: {name: alphaledger}
          env:
            # Naming the key stops a start without it, which would keep its data in the pod.
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: alphaledger, key: DATABASE_URL}
          ports:
            - {name: http, containerPort: 8000}
          # A pod takes no requests until its migration has ended, which may take up to a day.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 17280
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          # A pod that has lost its database still serves the SDKs' payload, so it must stay in the Service.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # The port closes at SIGTERM, so give the cluster time to stop sending requests here.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: temporary, mountPath: /tmp}
      volumes:
        # The refresher keeps its copy of the events here, so leave it on disk and not in memory.
        - name: temporary
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: alphaledger
spec:
  selector: {app: alphaledger}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: alphaledger
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: alphaledger}
