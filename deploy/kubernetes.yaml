# LRP beside a router, in one pod, so that /route never leaves loopback. It expects:
#   kubectl create secret generic lrp --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create configmap lrp-trust --from-file=trust.json
#   a volume claim lrp-store that holds a store (`lrp promote DIR --to STORE`) of signed bundles
apiVersion: apps/v1
kind: Deployment
metadata:
  name: router
spec:
  replicas: 2 # with pins on, set state_url in lrp.yaml so that the replicas share them
  selector:
    matchLabels: {app: router}
  template:
    metadata:
      labels: {app: router}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "18094"
    spec:
      terminationGracePeriodSeconds: 60
      # An init container that restarts is a sidecar (Kubernetes 1.29 or later): it starts before
      # the router and stops after it.
      initContainers:
        - name: lrp
          image: lrp # built from deploy/Dockerfile, and pushed to your registry
          restartPolicy: Always
          args: [serve, /policy, --admin-host, 0.0.0.0, --trust, /trust/trust.json, --require-signed]
          env: &secret
            - name: LRP_POLICY_AUTH_HEADER
              valueFrom:
                secretKeyRef: {name: lrp, key: token}
          ports:
            - {name: lrp-admin, containerPort: 18094}
          startupProbe:
            httpGet: {path: /readyz, port: 18094}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: 18094}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: 18094}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi} # for each worker; a CPU limit would add pauses to decisions
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: policy, mountPath: /policy, readOnly: true}
            - {name: trust, mountPath: /trust, readOnly: true}
            - {name: tmp, mountPath: /tmp} # several workers share their pins over a socket here
      containers:
        - name: router
          image: your-router # configured as in deploy/router.yaml
          env: *secret
      volumes:
        - name: policy
          persistentVolumeClaim: {claimName: lrp-store, readOnly: true}
        - name: trust
          configMap: {name: lrp-trust}
        - name: tmp
          emptyDir: {medium: Memory}
