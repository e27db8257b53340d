apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tensord
spec:
  serviceName: tensord
  replicas: 2
  podManagementPolicy: Parallel
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9470"
    spec:
      automountServiceAccountToken: false
      # A Service's variables would begin with TENSORD_, as the daemon's flags do.
      enableServiceLinks: false
      # More than --drain-time and --save-time together, so that the daemon can save its sessions.
      terminationGracePeriodSeconds: 330
      securityContext:
        runAsNonRoot: true
        runAsUser: 747
        runAsGroup: 747
        fsGroup: 747
        # Otherwise each start would open the state folder's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tensord
          image: tensord:cpu
          env:
            - name: TENSORD_HEALTH_LISTEN
              value: 0.0.0.0:7471
            - name: TENSORD_METRICS_LISTEN
              value: 0.0.0.0:9470
            - name: TENSORD_LOG_FORMAT
              value: json
          ports:
            - name: grpc
              containerPort: 7470
            - name: health
              containerPort: 7471
            - name: metrics
              containerPort: 9470
          # The kubelet's probes speak no TLS, so health has a port of its own.
          startupProbe:
            grpc:
              port: 7471
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc:
              port: 7471
            timeoutSeconds: 5
          livenessProbe:
            grpc:
              port: 7471
            timeoutSeconds: 5
            failureThreshold: 6
          # The daemon sizes its threads, its compile workers and the CPU's memory from these.
          resources:
            limits:
              cpu: "4"
              memory: 16Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: secrets
              mountPath: /etc/tensord/secrets
              readOnly: true
            - name: state
              mountPath: /var/lib/tensord
            - name: cache
              mountPath: /var/cache/tensord
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: secrets
          secret:
            secretName: tensord
            defaultMode: 0440
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    # docs/state.md says how much it needs. The GPU overlays enlarge the first of these.
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 5Gi
