# One broker on each node with the label infermux=serving, and a KServe service whose pods are gateways to their
# node's broker. The image is Containerfile's. See docs/deployment.md.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: infermux}
spec:
  selector:
    matchLabels: {app: infermux}
  template:
    metadata:
      labels: {app: infermux}
    spec:
      nodeSelector: {infermux: serving}
      terminationGracePeriodSeconds: 40
      # The kubelet creates the folder for root.
      initContainers:
        - name: own-folder
          image: registry.example/infermux
          command: [chown, "1000:1000", /run/infermux]
          securityContext: {runAsUser: 0}
          volumeMounts: [{name: socket, mountPath: /run/infermux}]
      containers:
        - name: broker
          image: registry.example/infermux
          command: [infermuxd, /opt/infermux/share/infermux/demo/digits.onnx]
          volumeMounts: [{name: socket, mountPath: /run/infermux}]
          # No liveness probe: the supervisor restarts a broker that hangs.
          readinessProbe:
            exec: {command: [infermuxctl, status]}
            timeoutSeconds: 5
      volumes:
        - name: socket
          hostPath: {path: /run/infermux, type: DirectoryOrCreate}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
  annotations: {serving.kserve.io/deploymentMode: Standard}
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 2
    nodeSelector: {infermux: serving}
    terminationGracePeriodSeconds: 40
    topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {serving.kserve.io/inferenceservice: digits}
    containers:
      - name: kserve-container
        image: registry.example/infermux
        command: [infermux-gateway, --listen, "0.0.0.0:8080"]
        env: [{name: PROTOCOL, value: v2}]
        ports: [{containerPort: 8080, protocol: TCP}]
        volumeMounts: [{name: socket, mountPath: /run/infermux}]
        readinessProbe:
          httpGet: {path: /v2/models/digits/ready, port: 8080}
          periodSeconds: 1
        livenessProbe:
          httpGet: {path: /v2/health/live, port: 8080}
    volumes:
      - name: socket
        hostPath: {path: /run/infermux, type: DirectoryOrCreate}
