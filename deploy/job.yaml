# One node. The claim braid-work holds braid.yaml, the data and output_dir.
#
# NOT RUN on a cluster. Tests give it to a real API server and Job controller.
apiVersion: batch/v1
kind: Job
metadata:
  name: braid
spec:
  backoffLimit: 3
  # Or the next pod would find the folder locked by one that is still saving.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
      - action: Ignore
        onExitCodes: {operator: In, values: [75]}
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
  template:
    spec:
      restartPolicy: Never
      # For a step and a save.
      terminationGracePeriodSeconds: 600
      containers:
        - name: braid
          # Push the Dockerfile's image to your registry, and name it here.
          image: braid
          args: [train, braid.yaml, --snapshot-steps, "10"]
          workingDir: /data
          env:
            - name: HF_HOME
              value: /data/huggingface
          resources:
            limits:
              nvidia.com/gpu: 8
              cpu: 64
              memory: 768Gi
          volumeMounts:
            - name: work
              mountPath: /data
            - name: shared-memory
              mountPath: /dev/shm
      volumes:
        - name: work
          persistentVolumeClaim:
            claimName: braid-work
        # Snapshots lie here, and count towards the memory limit. A container gets only 64 MiB otherwise.
        - name: shared-memory
          emptyDir:
            medium: Memory
