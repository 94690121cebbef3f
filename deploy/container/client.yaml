# A client of daemonset.yaml's daemon. Put your own image and command in its place.
apiVersion: v1
kind: Pod
metadata:
  name: bsk-client
spec:
  runtimeClassName: nvidia
  nodeSelector: {nvidia.com/gpu.present: "true"}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  hostIPC: true
  hostPID: true
  restartPolicy: Never
  securityContext:
    runAsUser: 2501
    supplementalGroups: [2500]
  containers:
    - name: client
      image: bsk
      imagePullPolicy: IfNotPresent
      command: [bskctl, doctor]
      env:
        - {name: NVIDIA_VISIBLE_DEVICES, value: all}
      volumeMounts:
        - {name: socket, mountPath: /run/bsk}
  volumes:
    - name: socket
      hostPath: {path: /run/bsk, type: Directory}
