# One daemon on each GPU node. Group 2500 may use its socket.
#
# The pods do not request nvidia.com/gpu, because that would give a GPU to one of them alone. CUDA
# IPC between pods needs the host's IPC and PID namespaces.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: bskd
spec:
  selector:
    matchLabels: {app: bskd}
  updateStrategy:
    type: OnDelete # a restart drops the weights and the clients
  template:
    metadata:
      labels: {app: bskd}
    spec:
      runtimeClassName: nvidia
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      hostIPC: true
      hostPID: true
      initContainers:
        - name: socket-folder
          image: bsk
          imagePullPolicy: IfNotPresent
          command: [install, -d, -o, "2500", -g, "2500", /run/bsk]
          securityContext: {runAsUser: 0}
          volumeMounts:
            - {name: socket, mountPath: /run/bsk}
      containers:
        - name: bskd
          image: bsk
          imagePullPolicy: IfNotPresent
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
          securityContext:
            runAsUser: 2500
            runAsGroup: 2500
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          readinessProbe:
            exec: {command: [bskctl, status]}
            timeoutSeconds: 5
          volumeMounts:
            - {name: socket, mountPath: /run/bsk}
      volumes:
        - name: socket
          hostPath: {path: /run/bsk, type: DirectoryOrCreate}
