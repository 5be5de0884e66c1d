# Set the image, the broker and the model's flags, then see docs/guides/operations.md.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: qtf
spec:
  # A second replica would not share the work: it would read every claim and publish every row.
  replicas: 1
  # Otherwise an update waits for ever on a pod that a bad setting keeps unready.
  podManagementPolicy: Parallel
  serviceName: qtf
  selector:
    matchLabels:
      app.kubernetes.io/name: qtf
  template:
    metadata:
      labels:
        app.kubernetes.io/name: qtf
    spec:
      automountServiceAccountToken: false
      # A Service named qtf-kafka would set QTF_KAFKA_PORT, which is read as a client setting.
      enableServiceLinks: false
      # Stopping commits, publishes and writes a snapshot.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: qtf
          image: registry.example.com/qtf-stream:0.1.0
          args:
            - run
            - kafka://$(BROKER)/claims
            - --out=kafka://$(BROKER)/qtf
            - --state=state
            - --follow
            - --window=5min
            - --retain=30d
            - --serve=0.0.0.0:8000
          env:
            - name: BROKER
              value: kafka:9092
            - name: QTF_TOKEN
              valueFrom:
                secretKeyRef:
                  name: qtf
                  key: token
          ports:
            - name: http
              containerPort: 8000
          # /healthz answers while the state loads or a broker is down, where a restart cures nothing.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          # The root stays writable, as Numba ignores compiled kernels in a read-only folder.
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: data
              mountPath: /data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
