# A pod that meets Kubernetes' `restricted` standard. The image is the Containerfile's.
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: agent
      image: localhost/agent:latest
      imagePullPolicy: IfNotPresent
      args: [run, --fail-on, refusal, -c, "echo built > /tmp/result && mv /tmp/result . && cat result"]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - { name: work, mountPath: /work }
        # Cordon keeps its log and its journal in the home folder.
        - { name: home, mountPath: /home/agent }
        - { name: tmp, mountPath: /tmp }
  volumes:
    - { name: work, emptyDir: {} }
    - { name: home, emptyDir: {} }
    - { name: tmp, emptyDir: {} }
